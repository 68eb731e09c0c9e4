//! Regions, and the wider places that they lie in.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

const WORLD: u64 = 1;
const MAX_DEPTH: usize = 8;

/// One place of Twitter's `trends/available`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    woeid: u64,
    name: Option<String>,
    #[serde(rename = "parentid")]
    parent: Option<u64>,
    place_type: Option<PlaceType>,
    country_code: Option<String>,
}

impl Listed {
    fn is_country(&self) -> bool {
        self.place_type.as_ref().is_some_and(|kind| kind.name.eq_ignore_ascii_case("Country"))
    }

    /// Its name as a [`Region`].
    fn region(&self) -> String {
        let code = self.country_code.as_deref().filter(|_| self.is_country());
        code.map(str::trim).and_then(country).map_or(self.woeid.to_string(), str::to_owned)
    }
}

#[derive(Deserialize)]
struct PlaceType {
    name: String,
}

/// A region as its scope spells it: a country by its code in capitals, and anything smaller by its WOEID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region<'a> {
    pub name: &'a str,
    pub parent: Option<&'a str>,
}

/// A place as people know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// A country that is known only by its code has none, and nor has a label.
    pub woeid: Option<u64>,
    pub name: String,
    /// `Supername`, `Country` or `Town`.
    pub kind: &'static str,
}

#[derive(Debug)]
pub struct Places {
    /// Each WOEID's region and parent. The world has neither.
    regions: HashMap<String, Option<(String, Option<String>)>>,
    /// In the order of the file, each with its region.
    listed: Vec<(Option<String>, Place)>,
}

impl Default for Places {
    /// Countries need no entry to be known by their codes.
    fn default() -> Self {
        let place = |woeid, name: &str, parent, kind: &str| Listed {
            woeid,
            name: Some(name.into()),
            parent: Some(parent),
            place_type: Some(PlaceType { name: kind.into() }),
            country_code: Some("US".into()),
        };
        let country = place(23_424_977, "United States", WORLD, "Country");
        let town = place(2_459_115, "New York", country.woeid, "Town");
        Self::new(&[country, town]).expect("the built-in places are a tree")
    }
}

fn country(code: &str) -> Option<&'static str> {
    if code.len() != 2 {
        return None;
    }
    rust_iso3166::from_alpha2(&code.to_ascii_uppercase()).map(|country| country.alpha2)
}

impl Places {
    /// Reads a file in the form of Twitter's `trends/available`.
    pub fn from_json(json: impl std::io::Read) -> Result<Self, String> {
        let listed: Vec<Listed> = serde_json::from_reader(json).map_err(|error| {
            format!("{error}; it must be a JSON array of places, each with a `woeid` and a `parentid`")
        })?;
        Self::new(&listed)
    }

    fn new(listed: &[Listed]) -> Result<Self, String> {
        let within_world = || listed.iter().filter(|place| place.woeid != WORLD);
        let mut by_woeid = HashMap::new();
        let mut names = HashSet::new();
        for place in within_world() {
            if by_woeid.insert(place.woeid, place).is_some() || !names.insert(place.region()) {
                return Err(format!("the place {} is listed twice", place.region()));
            }
        }
        let parent_of = |place: &Listed| match place.parent {
            None | Some(0 | WORLD) => Ok(None),
            Some(parent) => (by_woeid.get(&parent).copied().map(Some))
                .ok_or_else(|| format!("the parent of the place {}, {parent}, is not listed", place.woeid)),
        };

        let mut places = HashMap::from([(WORLD.to_string(), None)]);
        for place in within_world() {
            let mut above = parent_of(place)?;
            let mut depth = 1;
            let entry = Some((place.region(), above.map(Listed::region)));
            while let Some(wider) = above {
                above = parent_of(wider)?;
                depth += 1;
                if depth > MAX_DEPTH {
                    let fault = "lies within itself, or deeper than the limit of 8 places";
                    return Err(format!("the place {} {fault}", place.woeid));
                }
            }
            places.extend([(place.region(), entry.clone()), (place.woeid.to_string(), entry)]);
        }
        let world = listed.iter().find(|place| place.woeid == WORLD).and_then(|world| world.name.clone());
        let world =
            Place { woeid: Some(WORLD), name: world.unwrap_or("Worldwide".into()), kind: "Supername" };
        let others = within_world().map(|place| {
            let name = place.name.clone().unwrap_or(place.region());
            let kind = if place.is_country() { "Country" } else { "Town" };
            (Some(place.region()), Place { woeid: Some(place.woeid), name, kind })
        });
        Ok(Self { regions: places, listed: [(None, world)].into_iter().chain(others).collect() })
    }

    /// Those with a WOEID, the world first.
    pub fn iter(&self) -> impl Iterator<Item = &Place> {
        self.listed.iter().map(|(_, place)| place)
    }

    /// The place with this WOEID or country code.
    pub fn find(&self, text: &str) -> Option<Place> {
        let region = self.region(text).map(|region| region.name);
        if let Some((_, place)) = self.listed.iter().find(|(name, _)| name.as_deref() == region) {
            return Some(place.clone());
        }
        Some(Place { woeid: None, name: rust_iso3166::from_alpha2(region?)?.name.into(), kind: "Country" })
    }

    /// `None` for the world.
    pub(crate) fn region<'a>(&'a self, text: &'a str) -> Option<Region<'a>> {
        let text = text.trim();
        let name = country(text).unwrap_or(text);
        match self.regions.get(name) {
            Some(place) => place.as_ref().map(|(name, parent)| Region { name, parent: parent.as_deref() }),
            None => (!name.is_empty()).then_some(Region { name, parent: None }),
        }
    }
}
