//! Gathers a broker's settings from its file, its environment and its command line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use chiplog_core::quoted;
use chiplog_core::settings::{BrokerSettings, Sources};

use crate::error::{Error, IoContext};

const MAX_FILE_BYTES: usize = 1 << 20;

/// Logs whatever the operator should know about the settings.
pub fn load_settings(file: Option<&Path>, overrides: &[String]) -> Result<BrokerSettings, Error> {
    let (settings, notices) = read_settings(file, overrides)?;
    for notice in notices {
        tracing::warn!("{notice}");
    }
    Ok(settings)
}

pub(crate) fn read_settings(
    file: Option<&Path>,
    overrides: &[String],
) -> Result<(BrokerSettings, Vec<String>), Error> {
    let mut sources = Sources::default();
    if let Some(path) = file {
        sources.add_file(&path.to_string_lossy(), &read_file(path).doing("read", path)?)?;
    }
    for (name, value) in std::env::vars_os() {
        let Some(name) = name.to_str().filter(|name| Sources::reads_variable(name)) else {
            continue;
        };
        let not_text = || Error::Host(format!("the variable {} is not UTF-8 text", quoted(name)));
        sources.add_variable(name, value.to_str().ok_or_else(not_text)?);
    }
    for pair in overrides {
        sources.add_override(pair)?;
    }
    let system = rustix::system::uname();
    let (settings, notices) =
        BrokerSettings::resolve(&sources, &system.nodename().to_string_lossy())?;
    match &settings.exposure {
        Some(exposure) => Err(Error::Host(exposure.clone())),
        None => Ok((settings, notices)),
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("a settings file has at most 1 MiB"));
    }
    Ok(bytes)
}
