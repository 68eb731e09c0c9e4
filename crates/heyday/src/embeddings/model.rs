//! The child process: from a term's name to words, and from those to a vector.

use std::io::{self, BufRead, Write};
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use heyday_trend::words_of;
use tokenizers::Tokenizer;

use super::bert::{Bert, Config};
use super::{FILES, fetch};

const MAX_TOKENS: usize = 32;
/// A hashtag in one case is split if it has so many letters, and its words then have this many on average.
const SPLIT_LETTERS: std::ops::Range<usize> = 7..48;
const LEAST_MEAN_LETTERS: f64 = 3.2;
/// Capitals mislead the model in "Royal Wedding", but without them two storms' names come too close.
const LOWER_CASE_WEIGHT: f32 = 0.43;

struct Model {
    tokenizer: Tokenizer,
    bert: Bert,
}

impl Model {
    fn load(folder: &Path) -> Result<Self> {
        let [config, tokenizer, weights] = FILES.map(|file| folder.join(file));
        let config: Config = serde_json::from_slice(&std::fs::read(config)?).context(FILES[0])?;
        ensure!(
            config.model_type == "bert",
            "it is a `{}` model, and only `bert` will do",
            config.model_type
        );
        let weights = candle_core::safetensors::load(weights, &Device::Cpu).context(FILES[2])?;
        let bert = Bert::load(&config, &VarBuilder::from_tensors(weights, DType::F32, &Device::Cpu))
            .context(FILES[2])?;
        let mut tokenizer = Tokenizer::from_file(tokenizer).map_err(Error::from_boxed).context(FILES[1])?;
        tokenizer.with_padding(None);
        Ok(Self { tokenizer, bert })
    }

    /// The likeliest run of the vocabulary's whole words that spells a hashtag. A common word has a low number there.
    fn split<'a>(&self, letters: &'a str) -> Option<Vec<&'a str>> {
        let mark = if self.tokenizer.token_to_id("▁the").is_some() { "▁" } else { "" };
        let ends = Vec::from_iter(letters.char_indices().map(|(at, _)| at).chain([letters.len()]));
        let mut best: Vec<Option<(f64, Vec<&str>)>> = vec![Some((0.0, Vec::new()))];
        for end in 1..ends.len() {
            let runs = (0..end - 1).filter_map(|start| {
                let (word, (cost, words)) = (&letters[ends[start]..ends[end]], best[start].as_ref()?);
                let number = self.tokenizer.token_to_id(&format!("{mark}{word}"))?;
                Some((cost + 2.0 + f64::from(number).ln(), [words, &[word][..]].concat()))
            });
            best.push(runs.min_by(|a, b| a.0.total_cmp(&b.0)));
        }
        let (_, words) = best.pop()??;
        ((ends.len() - 1) as f64 >= LEAST_MEAN_LETTERS * words.len() as f64).then_some(words)
    }

    fn text_of(&self, name: &str) -> String {
        let is_joined = |word: &str| {
            let has_one_case = word.chars().all(char::is_lowercase) || word.chars().all(char::is_uppercase);
            name.starts_with(['#', '＃']) && has_one_case && SPLIT_LETTERS.contains(&word.chars().count())
        };
        let spaced = |word: &str| {
            let split = is_joined(word).then(|| Some(self.split(&word.to_lowercase())?.join(" ")));
            split.flatten().unwrap_or_else(|| word.into())
        };
        Vec::from_iter(words_of(name).into_iter().map(spaced)).join(" ")
    }

    fn embed(&self, name: &str) -> Result<Vec<f32>> {
        let embed = |text: &str| {
            let encoding = self.tokenizer.encode(text, true).map_err(Error::from_boxed)?;
            anyhow::Ok(self.bert.embed(&encoding.get_ids()[..encoding.len().min(MAX_TOKENS)])?)
        };
        let text = self.text_of(name);
        let sum = Vec::from_iter(
            embed(&text)?
                .into_iter()
                .zip(embed(&text.to_lowercase())?)
                .map(|(a, b)| a + LOWER_CASE_WEIGHT * b),
        );
        let length = sum.iter().map(|part| part * part).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        Ok(sum.into_iter().map(|part| part / length).collect())
    }
}

pub fn work(model: &str) -> Result<()> {
    heyday_server::yield_to_others(19);
    let folder = if Path::new(model).is_dir() { model.into() } else { fetch::folder_of(model)? };
    let (model, mut out) =
        (Model::load(&folder).with_context(|| folder.display().to_string())?, io::stdout().lock());
    for line in io::stdin().lock().lines() {
        let name: String = serde_json::from_str(&line?)?;
        writeln!(out, "{}", serde_json::to_string(&model.embed(&name)?)?)?;
    }
    Ok(())
}
