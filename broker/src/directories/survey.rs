//! What log directories hold, found without changing them.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use chiplog_core::ClusterId;
use chiplog_core::controller::check_topic_name;
use chiplog_core::settings::BrokerSettings;

use super::identity::{self, Identity};
use super::{METADATA, has_peers, refuse, with_way_back};
use crate::error::{Error, IoContext};

const KAFKA_IDENTITY: &str = "meta.properties";

#[derive(Debug)]
pub(crate) struct Survey {
    pub path: PathBuf,
    pub(super) identity: Option<Identity>,
    pub has_metadata: bool,
    /// It has a journal or partitions.
    pub has_logs: bool,
    /// Why it could not be looked at. It then counts as empty.
    pub(super) fault: Option<Error>,
}

/// Refuses whatever can be told to be wrong without reading the metadata.
pub(crate) fn survey_all(settings: &BrokerSettings) -> Result<Vec<Survey>, Error> {
    let mut surveys = survey_usable(settings)?;
    surveys.iter_mut().find_map(|survey| survey.fault.take()).map_or(Ok(surveys), Err)
}

/// Like [`survey_all`], but a directory that cannot be read is no reason to refuse, if another has
/// the metadata.
pub(super) fn survey_usable(settings: &BrokerSettings) -> Result<Vec<Survey>, Error> {
    let mut surveys: Vec<Survey> = Vec::new();
    for written in &settings.log_dirs {
        let resolved = resolve(written).doing("find", written);
        let path = resolved.as_ref().unwrap_or(written).clone();
        let mut others = surveys.iter().map(|other| &other.path);
        if let Some(other) = others.find(|o| o.starts_with(&path) || path.starts_with(o)) {
            return Err(refuse(&path, format!("overlaps {other:?}: name only one in log.dirs")));
        }
        surveys.push(match resolved.and_then(Survey::of) {
            Err(fault @ (Error::Io { .. } | Error::Unreadable { .. })) => {
                Survey { fault: Some(fault), ..Survey::blank(path) }
            }
            surveyed => surveyed?,
        });
    }
    if !surveys.iter().any(|survey| survey.has_metadata)
        && let Some(fault) = surveys.iter_mut().find_map(|survey| survey.fault.take())
    {
        return Err(fault);
    }
    for (index, survey) in surveys.iter().enumerate() {
        if let Some(Identity { node, .. }) = survey.identity.filter(|i| i.node != settings.node_id)
        {
            let problem = format!(
                "belongs to node {node}, but node.id is {}: correct node.id or log.dirs",
                settings.node_id
            );
            return Err(refuse(&survey.path, problem));
        }
        surveys[..index].iter().try_for_each(|other| survey.check_belongs_with(other))?;
    }
    if !surveys.iter().any(|survey| survey.has_metadata) {
        let checked = surveys.iter().try_for_each(|survey| survey.check_cluster(None));
        checked.map_err(|error| with_way_back(error, has_peers(settings)))?;
    }
    Ok(surveys)
}

impl Survey {
    fn blank(path: PathBuf) -> Self {
        Self { path, identity: None, has_metadata: false, has_logs: false, fault: None }
    }

    pub(super) fn of(path: PathBuf) -> Result<Self, Error> {
        let mut survey = Self::blank(path);
        let path = &survey.path;
        if nearest_existing(path).join(KAFKA_IDENTITY).exists() {
            let problem = format!(
                "is among Kafka's data ({KAFKA_IDENTITY}), which Chiplog neither reads nor changes: \
                 name an empty directory in log.dirs"
            );
            return Err(refuse(path, problem));
        }
        let entries = match fs::read_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(survey),
            entries => entries.doing("list", path)?,
        };
        if path.join(identity::FILE).is_file() {
            survey.identity = Some(Identity::read(path)?);
        }
        for entry in entries {
            let entry = entry.doing("list", path)?;
            let file_name = entry.file_name();
            // The identity is written first, so without it nothing else here is ours.
            let may_be_ours = survey.identity.is_some() && entry.path().is_dir();
            match file_name.to_str().unwrap_or_default() {
                "lost+found" | identity::TEMPORARY_FILE => {}
                identity::FILE if survey.identity.is_some() => {}
                METADATA if may_be_ours => survey.has_metadata = true,
                name if may_be_ours && is_log_directory(name) => survey.has_logs = true,
                _ => return Err(survey.refuse_foreign(&format!("{file_name:?}"))),
            }
        }
        Ok(survey)
    }

    fn refuse_foreign(&self, name: &str) -> Error {
        let problem = match self.identity {
            Some(_) => format!("holds {name}, which is not Chiplog's: move it elsewhere"),
            None => format!(
                "holds {name} but no {}, so it is not Chiplog's: name an empty directory in log.dirs",
                identity::FILE
            ),
        };
        refuse(&self.path, problem)
    }

    fn cluster(&self) -> Option<ClusterId> {
        self.identity?.cluster
    }

    fn check_belongs_with(&self, other: &Self) -> Result<(), Error> {
        let other_path = &other.path;
        let problem = match self.cluster().zip(other.cluster()) {
            Some((own, theirs)) if own != theirs => {
                format!("belongs to cluster {own}, but {other_path:?} to cluster {theirs}")
            }
            _ if self.identity.zip(other.identity).is_some_and(|(a, b)| a.id == b.id) => {
                format!("is a copy of {other_path:?}")
            }
            _ if self.has_metadata && other.has_metadata => {
                format!("has {METADATA}/, and so has {other_path:?}")
            }
            _ => return Ok(()),
        };
        Err(refuse(&self.path, format!("{problem}: name only one in log.dirs")))
    }

    pub(super) fn check_cluster(&self, of_metadata: Option<ClusterId>) -> Result<(), Error> {
        let problem = match (self.cluster(), of_metadata) {
            (Some(own), Some(other)) if own != other => {
                format!("belongs to cluster {own}, but {METADATA}/ is that of cluster {other}")
            }
            (Some(own), None) => format!("belongs to cluster {own}, whose {METADATA}/ is missing"),
            (None, _) if self.has_logs => "holds data of an unknown cluster".to_owned(),
            _ => return Ok(()),
        };
        let fix = "nothing was changed; mount or restore the directory that has its metadata";
        Err(refuse(&self.path, format!("{problem}: {fix}")))
    }
}

fn is_log_directory(name: &str) -> bool {
    let is_partition = name.rsplit_once('-').is_some_and(|(topic, index)| {
        check_topic_name(topic).is_ok() && index.parse::<u32>().is_ok()
    });
    is_partition || name == "journal" || name.ends_with(".deleted") || name.ends_with(".stray")
}

/// `path` itself if it exists, else the directory that it would be created under.
pub(crate) fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path)
}

/// The one absolute spelling of a path that need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
        if resolved.try_exists()? {
            resolved = resolved.canonicalize()?;
        }
    }
    Ok(resolved)
}
