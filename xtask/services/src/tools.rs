//! The programs that the files of `deploy`, the API and the dashboard are tested with. Tests start them as they need.

use std::process::Command;

use anyhow::Result;

use crate::Service::Tools;
use crate::install;

const FROM_DEBIAN: [(&str, &str); 10] = [
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("haproxy", "haproxy"),
    ("jq", "jq"),
    ("nginx", "nginx-light"),
    ("npm", "npm"),
    ("openssl", "openssl"),
    ("prometheus-nginx-exporter", "prometheus-nginx-exporter"),
    ("promtool", "prometheus"),
    ("systemd-analyze", "systemd"),
];

pub(crate) fn install() -> Result<()> {
    FROM_DEBIAN.into_iter().try_for_each(|(program, package)| install::debian(program, package))?;
    install::pip(
        Tools,
        &["schemathesis==4.32.5", "opentelemetry-exporter-otlp-proto-http==1.46.2", "Mastodon.py==2.4.0"],
    )?;
    install::conda_into(&Tools.programs().with_file_name("compose"), "docker-compose")
}

pub fn command(program: &str) -> Command {
    let own = Tools.programs().with_file_name("compose").join("conda/bin").join(program);
    let mut command = Command::new(if program == "docker-compose" { own } else { program.into() });
    command.env("PYTHONPATH", Tools.programs());
    command
}
