//! The child process: from a term's name to its sense.

use std::io::{self, BufRead, Write};
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use heyday_trend::{Sense, Vectors};
use tokenizers::Tokenizer;

use super::bert::{Bert, Config};
use super::spelling::{Spellings, spellings};
use super::{FILES, fetch};

const MAX_TOKENS: usize = 32;
/// The model puts all words that mean nothing to it near these, and so near each other.
const MERE_NAMES: [&str; 12] =
    ["maria", "john", "kevin", "laura", "pedro", "hans", "sophie", "olga", "ahmed", "yuki", "tom", "nina"];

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

    fn embed(&self, text: &str) -> Result<Vec<f32>> {
        let encoding = self.tokenizer.encode(text, true).map_err(Error::from_boxed)?;
        Ok(self.bert.embed(&encoding.get_ids()[..encoding.len().min(MAX_TOKENS)])?)
    }

    /// The direction of a word without meaning.
    fn blank(&self) -> Result<Vectors> {
        let names = MERE_NAMES.iter().map(|name| self.embed(name)).collect::<Result<Vec<_>>>()?;
        let sum = names.into_iter().reduce(|sum, name| sum.iter().zip(name).map(|(a, b)| a + b).collect());
        Ok(Vectors::new(sum))
    }

    fn sense(&self, name: &str, blank: &Vectors) -> Result<Sense> {
        let Spellings { words, texts } = spellings(name, &self.tokenizer);
        let vectors = texts.iter().map(|text| self.embed(text)).collect::<Result<Vec<_>>>()?;
        Ok(Sense { words, vectors: Vectors::new(vectors).without(&[blank]) })
    }
}

pub fn work(model: &str) -> Result<()> {
    heyday_server::yield_to_others(19);
    let folder = if Path::new(model).is_dir() { model.into() } else { fetch::folder_of(model)? };
    let (model, mut out) =
        (Model::load(&folder).with_context(|| folder.display().to_string())?, io::stdout().lock());
    let blank = model.blank()?;
    for line in io::stdin().lock().lines() {
        let name: String = serde_json::from_str(&line?)?;
        writeln!(out, "{}", serde_json::to_string(&model.sense(&name, &blank)?)?)?;
    }
    Ok(())
}
