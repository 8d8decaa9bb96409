//! Reads files into documents, and finds the files of a profile.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::tree::Node;
use super::yaml;
use crate::{Error, Result};

const MAX_BYTES: usize = 1 << 20;

/// The documents of one file or text.
pub(super) struct File {
    pub(super) path: Option<PathBuf>,
    pub(super) documents: Vec<Node>,
}

impl File {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let source = Arc::from(path.display().to_string());
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::config(format!("cannot read {source}")).with_source(error))?;
        Ok(Self { path: Some(path.to_owned()), documents: yaml::read(&source, text(&source, &bytes)?)? })
    }

    pub(super) fn of_yaml(yaml: &str) -> Result<Self> {
        let source = Arc::from("<yaml>");
        Ok(Self { path: None, documents: yaml::read(&source, text(&source, yaml.as_bytes())?)? })
    }

    /// The files named `STEM-PROFILE` beside this one, weakest first.
    pub(super) fn beside(&self, profile: &str) -> Vec<PathBuf> {
        let Some((path, stem)) = self.path.as_ref().and_then(|path| Some((path, path.file_stem()?))) else {
            return Vec::new();
        };
        let candidates = ["yaml", "yml"].map(|extension| {
            let mut name = stem.to_owned();
            name.push(format!("-{profile}.{extension}"));
            path.with_file_name(name)
        });
        candidates.into_iter().filter(|path| path.exists()).collect()
    }
}

fn text<'a>(source: &str, bytes: &'a [u8]) -> Result<&'a str> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::config(format!("{source}: a file may be {} MiB at most", MAX_BYTES >> 20)));
    }
    // YAML parsers take a NUL for the end, and would load half a file.
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::config(format!("{source}: not UTF-8 text; save it as UTF-8")))?;
    Ok(text.trim_start_matches('\u{feff}'))
}
