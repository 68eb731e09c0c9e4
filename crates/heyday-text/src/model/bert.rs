//! A BERT encoder, for a few short texts at a time. candle's own comes with a hundred other models, which are slow to
//! build.

use candle_core::{D, Device, Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Config {
    pub model_type: String,
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    layer_norm_eps: f64,
}

/// What follows attention, and the wide layer: a projection, added to what came before, and normalised.
struct Residual(Linear, LayerNorm);

struct Layer {
    /// For queries, keys and values.
    attention: [Linear; 3],
    after_attention: Residual,
    wide: Linear,
    after_wide: Residual,
}

pub struct Bert {
    /// Of tokens, positions and the kind of text.
    embeddings: [Embedding; 3],
    norm: LayerNorm,
    layers: Vec<Layer>,
    heads: usize,
}

impl Residual {
    fn forward(&self, new: &Tensor, before: &Tensor) -> Result<Tensor> {
        self.1.forward(&(self.0.forward(new)? + before)?)
    }
}

impl Bert {
    pub fn load(config: &Config, weights: &VarBuilder<'_>) -> Result<Self> {
        let width = config.hidden_size;
        let wide = config.intermediate_size;
        let norm = |name: &str| layer_norm(width, config.layer_norm_eps, weights.pp(name).pp("LayerNorm"));
        let table =
            |name: &str, len| embedding(len, width, weights.pp(format!("embeddings.{name}_embeddings")));
        let layer = |number: usize| {
            let name = |part: &str| format!("encoder.layer.{number}.{part}");
            let linear = |part: &str, from, to| candle_nn::linear(from, to, weights.pp(name(part)));
            let residual = |part: &str, from| {
                Result::Ok(Residual(linear(&format!("{part}.dense"), from, width)?, norm(&name(part))?))
            };
            let attention = |part: &str| linear(&format!("attention.self.{part}"), width, width);
            Ok(Layer {
                attention: [attention("query")?, attention("key")?, attention("value")?],
                after_attention: residual("attention.output", width)?,
                wide: linear("intermediate.dense", width, wide)?,
                after_wide: residual("output", wide)?,
            })
        };
        Ok(Self {
            embeddings: [
                table("word", config.vocab_size)?,
                table("position", config.max_position_embeddings)?,
                table("token_type", config.type_vocab_size)?,
            ],
            norm: norm("embeddings")?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            heads: config.num_attention_heads,
        })
    }

    /// For each text, the mean of its tokens' last states. They go through together, since reading the weights
    /// takes the time.
    pub fn embed(&self, texts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let owners = Vec::from_iter(texts.iter().enumerate().flat_map(|(at, text)| vec![at; text.len()]));
        let len = owners.len();
        let [words, positions, kinds] = &self.embeddings;
        let mask =
            owners.iter().flat_map(|a| owners.iter().map(move |b| if a == b { 0.0 } else { f32::MIN }));
        let mask = Tensor::from_iter(mask, &Device::Cpu)?.reshape((len, len))?;
        let look_up = |table: &Embedding, rows: Vec<u32>| table.forward(&Tensor::new(rows, &Device::Cpu)?);
        let sum = look_up(words, texts.concat())?
            + look_up(positions, texts.iter().flat_map(|text| 0..text.len() as u32).collect())?
            + look_up(kinds, vec![0; len])?;
        let mut states = self.norm.forward(&sum?)?;
        for Layer { attention, after_attention, wide, after_wide } in &self.layers {
            let by_head = |at: usize| {
                attention[at].forward(&states)?.reshape((len, self.heads, ()))?.transpose(0, 1)?.contiguous()
            };
            let [queries, keys, values] = [by_head(0)?, by_head(1)?, by_head(2)?];
            let scores = (queries.matmul(&keys.t()?)? / (queries.dim(D::Minus1)? as f64).sqrt())?;
            let shares = candle_nn::ops::softmax_last_dim(&scores.broadcast_add(&mask)?)?;
            let attended = shares.matmul(&values)?.transpose(0, 1)?.reshape((len, ()))?;
            states = after_attention.forward(&attended, &states)?;
            states = after_wide.forward(&wide.forward(&states)?.gelu_erf()?, &states)?;
        }
        let mean = |(at, text): (usize, &Vec<u32>)| {
            states.narrow(0, owners.partition_point(|&owner| owner < at), text.len())?.mean(0)?.to_vec1()
        };
        texts.iter().enumerate().map(mean).collect()
    }
}
