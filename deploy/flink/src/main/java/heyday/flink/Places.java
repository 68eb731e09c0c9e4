package heyday.flink;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Serializable;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;

/** Regions as scopes: a country by its code in capitals, and anything smaller by its WOEID. */
final class Places implements Serializable {
  static final String BUILT_IN =
      """
      [{"woeid": 23424977, "placeType": {"name": "Country"}, "countryCode": "US"},
       {"woeid": 2459115, "parentid": 23424977}]
      """;

  private static final long serialVersionUID = 1;
  private static final String REGION = "region=";
  private static final String WORLD = "1";
  private static final int MAX_DEPTH = 8;

  private final HashMap<String, String> scopes = new HashMap<>();
  private final HashMap<String, String> parents = new HashMap<>();

  /** Takes a tree in the form of Twitter's trends/available. */
  Places(JsonNode listed) {
    Options.require(listed.isArray(), "the places must be a JSON array");
    Map<String, String> byWoeid = new HashMap<>();
    for (JsonNode place : listed) {
      String woeid = place.path("woeid").asText();
      String code = country(place.path("countryCode").asText("").trim());
      boolean isCountry = place.at("/placeType/name").asText().equalsIgnoreCase("Country");
      byWoeid.put(woeid, REGION + (isCountry && code != null ? code : woeid));
    }
    byWoeid.remove(WORLD);
    for (JsonNode place : listed) {
      String scope = byWoeid.get(place.path("woeid").asText());
      long parent = place.path("parentid").asLong();
      if (scope != null && parent > 1) {
        Options.require(byWoeid.containsKey("" + parent), "a parent is not listed: " + parent);
        parents.put(scope, byWoeid.get("" + parent));
      }
    }
    for (String scope : parents.keySet()) {
      int depth = 0;
      for (String place = scope; place != null; place = parent(place)) {
        Options.require(++depth <= MAX_DEPTH, scope + " lies within itself, or deeper than 8");
      }
    }
    scopes.putAll(byWoeid);
  }

  private static String country(String text) {
    boolean isShort = text.length() == 2 && text.chars().allMatch(c -> c < 128);
    String code = isShort ? text.toUpperCase(Locale.ROOT) : "";
    return Locale.getISOCountries(Locale.IsoCountryCode.PART1_ALPHA2).contains(code) ? code : null;
  }

  /** Null for the world. */
  String scope(String region) {
    String text = Fold.trim(region);
    if (text.isEmpty() || text.equals(WORLD)) {
      return null;
    }
    String code = country(text);
    return code != null ? REGION + code : scopes.getOrDefault(text, REGION + text);
  }

  /** Null unless the scope is a place within another. */
  String parent(String scope) {
    return parents.get(scope);
  }
}
