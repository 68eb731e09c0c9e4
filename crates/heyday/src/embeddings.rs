//! `--embeddings`. The model runs in a child process, which is this program again, as `heyday embed-job`. A build
//! without the model refuses the flag.

#[cfg(not(feature = "embeddings"))]
pub use self::absent::*;
#[cfg(feature = "embeddings")]
pub use self::present::*;

#[cfg(feature = "embeddings")]
mod present {
    use std::process::Command;

    use anyhow::{Context, Result};
    use heyday_text::model::{BackgroundEmbedder, BlockingEmbedder, Model, run_child};

    fn child_command(model: &Model, is_idle: bool) -> Result<Command> {
        let mut command = heyday_db::own_program().context("cannot start a child process")?;
        command.arg("embed-job").args(is_idle.then_some("--idle")).args(["--", model.as_str()]);
        Ok(command)
    }

    pub fn for_files(model: &str) -> Result<BlockingEmbedder> {
        BlockingEmbedder::start(child_command(&Model::named(model)?, false)?)
    }

    pub fn for_server(model: &str) -> Result<BackgroundEmbedder> {
        let model = Model::named(model)?;
        let command = child_command(&model, true)?;
        Ok(BackgroundEmbedder::new(model, command))
    }

    pub fn embed_job(model: &str, is_idle: bool) -> Result<()> {
        heyday_client::http::install_cryptography();
        run_child(&Model::named(model)?, is_idle)
    }
}

#[cfg(not(feature = "embeddings"))]
mod absent {
    use std::sync::Arc;

    use anyhow::Result;
    use heyday_text::{Embedder, Embedding};

    use crate::connect::absent;

    pub enum NoModel {}

    impl NoModel {
        pub fn start(&self) {}

        pub fn check(&self) -> Result<()> {
            match *self {}
        }
    }

    impl Embedder for NoModel {
        fn embedding(&self, _: &str) -> Option<Arc<Embedding>> {
            match *self {}
        }
    }

    pub fn for_files(_: &str) -> Result<NoModel> {
        Err(absent("--embeddings"))
    }

    pub use for_files as for_server;

    pub fn embed_job(_: &str, _: bool) -> Result<()> {
        Err(absent("--embeddings"))
    }
}
