//! Getting programs.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{Service, output_of};

/// Installs a Debian package unless the program is there.
pub(crate) fn debian(program: &str, package: &str) -> Result<()> {
    if Command::new(program).arg("--version").output().is_err() {
        output_of(Command::new("apt-get").arg("update"))?;
        // Without this, the package would start a server of its own.
        let quiet = [("DEBIAN_FRONTEND", "noninteractive"), ("RUNLEVEL", "1")];
        output_of(
            Command::new("apt-get").args(["install", "-y", "--no-install-recommends", package]).envs(quiet),
        )?;
    }
    Ok(())
}

pub(crate) fn java() -> Result<()> {
    debian("javac", "default-jdk-headless")?;
    debian("mvn", "maven")
}

/// Fills the service's folder of programs, unless it already has what is `wanted`.
pub(crate) fn once(service: Service, wanted: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    once_in(&service.programs(), wanted, fill)
}

fn once_in(folder: &Path, wanted: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let mark = folder.join("installed");
    if std::fs::read_to_string(&mark).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    if folder.exists() {
        std::fs::remove_dir_all(folder)?;
    }
    std::fs::create_dir_all(folder)?;
    fill(folder)?;
    Ok(std::fs::write(mark, wanted)?)
}

/// Installs some packages from PyPI, with all that they need, as the service's programs.
pub(crate) fn pip(service: Service, packages: &[&str]) -> Result<()> {
    debian("pip3", "python3-pip")?;
    once(service, &packages.join(" "), |folder| {
        output_of(Command::new("pip3").arg("install").args(packages).arg("--target").arg(folder)).map(drop)
    })
}

/// Installs a package of conda-forge's as `conda` in this folder.
pub(crate) fn conda_into(folder: &Path, package: &str) -> Result<()> {
    once_in(folder, package, |folder| {
        let line = ["create", "-y", "-q", "-c", "conda-forge", package, "-p"];
        output_of(Command::new("micromamba").args(line).arg(folder.join("conda"))).map(drop)
    })
}

/// Copies some `group:artifact:version`, with all that they need, to the service's `lib`.
pub(crate) fn maven(service: Service, artifacts: &[&str]) -> Result<()> {
    maven_into(&service.programs(), artifacts)
}

pub(crate) fn maven_into(folder: &Path, artifacts: &[&str]) -> Result<()> {
    java()?;
    once_in(folder, &artifacts.join(" "), |folder| {
        let coordinates = |artifact: &str| {
            let parts = ["groupId", "artifactId", "version"].into_iter().zip(artifact.split(':'));
            String::from_iter(parts.map(|(tag, text)| format!("<{tag}>{text}</{tag}>")))
        };
        let needs = String::from_iter(
            artifacts.iter().map(|it| format!("<dependency>{}</dependency>", coordinates(it))),
        );
        let own = coordinates("heyday:service:1");
        let pom = format!(
            "<project><modelVersion>4.0.0</modelVersion>{own}<dependencies>{needs}</dependencies></project>"
        );
        std::fs::write(folder.join("pom.xml"), pom)?;
        let goal =
            ["-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=lib", "-DincludeScope=runtime"];
        output_of(Command::new("mvn").args(goal).current_dir(folder)).map(drop)
    })
}

/// `opens` are packages of the JDK, as `module/package`, that the program reaches into.
pub(crate) fn jvm(lib: &Path, heap: &str, opens: &[&str]) -> Command {
    let mut command = Command::new("java");
    command.args([&format!("-Xmx{heap}"), "-Djava.net.preferIPv4Stack=true", "-cp"]).arg(lib.join("*"));
    command.args(opens.iter().map(|package| format!("--add-opens={package}=ALL-UNNAMED")));
    command
}
