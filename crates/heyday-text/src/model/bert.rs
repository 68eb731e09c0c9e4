//! A BERT encoder, for a few short texts at a time. candle's own comes with a hundred other models, which are slow to build.

use candle_core::{D, Device, Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder};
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
struct Join(Linear, LayerNorm);

struct Layer {
    /// For queries, keys and values.
    attention: [Linear; 3],
    after_attention: Join,
    wide: Linear,
    after_wide: Join,
}

pub struct Bert {
    /// Of tokens, positions and the kind of text.
    embeddings: [Embedding; 3],
    norm: LayerNorm,
    layers: Vec<Layer>,
    heads: usize,
}

impl Join {
    fn forward(&self, new: &Tensor, before: &Tensor) -> Result<Tensor> {
        self.1.forward(&(self.0.forward(new)? + before)?)
    }
}

impl Bert {
    pub fn load(config: &Config, weights: &VarBuilder<'_>) -> Result<Self> {
        let (width, wide) = (config.hidden_size, config.intermediate_size);
        let norm = |name: &str| {
            candle_nn::layer_norm(width, config.layer_norm_eps, weights.pp(name).pp("LayerNorm"))
        };
        let table = |name: &str, len| {
            candle_nn::embedding(len, width, weights.pp(format!("embeddings.{name}_embeddings")))
        };
        let layer = |number: usize| {
            let name = |part: &str| format!("encoder.layer.{number}.{part}");
            let linear = |part: &str, from, to| candle_nn::linear(from, to, weights.pp(name(part)));
            let join = |part: &str, from| {
                Result::Ok(Join(linear(&format!("{part}.dense"), from, width)?, norm(&name(part))?))
            };
            let attention = |part: &str| linear(&format!("attention.self.{part}"), width, width);
            Ok(Layer {
                attention: [attention("query")?, attention("key")?, attention("value")?],
                after_attention: join("attention.output", width)?,
                wide: linear("intermediate.dense", width, wide)?,
                after_wide: join("output", wide)?,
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

    /// For each text, the mean of its tokens' last states. They go through together, since reading the weights takes the time.
    pub fn embed(&self, texts: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let owners = Vec::from_iter(texts.iter().enumerate().flat_map(|(at, text)| vec![at; text.len()]));
        let (len, [words, positions, kinds]) = (owners.len(), &self.embeddings);
        let walls =
            owners.iter().flat_map(|a| owners.iter().map(move |b| if a == b { 0.0 } else { f32::MIN }));
        let walls = Tensor::from_iter(walls, &Device::Cpu)?.reshape((len, len))?;
        let look_up = |table: &Embedding, rows: Vec<u32>| table.forward(&Tensor::new(rows, &Device::Cpu)?);
        let sum = look_up(words, texts.concat())?
            + look_up(positions, texts.iter().flat_map(|text| 0..text.len() as u32).collect())?
            + look_up(kinds, vec![0; len])?;
        let mut states = self.norm.forward(&sum?)?;
        for Layer { attention, after_attention, wide, after_wide } in &self.layers {
            let by_head = |at: usize| {
                attention[at].forward(&states)?.reshape((len, self.heads, ()))?.transpose(0, 1)?.contiguous()
            };
            let (queries, keys, values) = (by_head(0)?, by_head(1)?, by_head(2)?);
            let scores = (queries.matmul(&keys.t()?)? / (queries.dim(D::Minus1)? as f64).sqrt())?;
            let attended = candle_nn::ops::softmax_last_dim(&scores.broadcast_add(&walls)?)?
                .matmul(&values)?
                .transpose(0, 1)?
                .reshape((len, ()))?;
            states = after_attention.forward(&attended, &states)?;
            states = after_wide.forward(&wide.forward(&states)?.gelu_erf()?, &states)?;
        }
        let mean = |(at, text): (usize, &Vec<u32>)| {
            states.narrow(0, owners.partition_point(|&owner| owner < at), text.len())?.mean(0)?.to_vec1()
        };
        texts.iter().enumerate().map(mean).collect()
    }
}
