//! Converts the policies in files, and leaves the rest of each file as it is.

use std::io::Write;
use std::path::Path;

use analysis::Snapshot;
use analysis::files::{Input, Reader, Reading, decode_text};
use anyhow::{Context, bail, ensure};
use model::objects::Id;
use serde_json::Value;

use super::{Convert, inexpressible};
use crate::commands::inputs::ManifestSource;
use crate::commands::output::{counted, plain, print, warn};
use crate::commands::row_options::kinds_to_read;

struct ConvertedFile {
    source: ManifestSource,
    /// As they were.
    policies: Vec<Value>,
    text: String,
}

impl Convert {
    pub(super) fn convert_files(&self) -> anyhow::Result<bool> {
        let (settings, conversion) = (self.live.rows.settings(), self.conversion());
        let namespace = self.namespaces.listed().first().map_or("default", String::as_str);
        let kinds = &kinds_to_read(&settings);
        let mut reader = Reader::new(Reading { kinds, cni: &*settings.cni, namespace, keeps_details: false });
        let mut files = Vec::new();
        for path in &self.files {
            for source in ManifestSource::find(path)? {
                files.push(self.convert_file(source, &mut reader)?);
            }
        }
        let policies = || files.iter().flat_map(|file| &file.policies);
        let (count, from) = (policies().count(), conversion.from.kind);
        let skipped = reader.manifests.policies().filter(|it| it.source.id().kind == from).count() > count;
        ensure!(
            !skipped,
            "the items of a {from}List have no kind of their own; export them with `kubectl get -o yaml`"
        );
        let refusals = files.iter().flat_map(|file| file.policies.iter().map(move |policy| (file, policy))).filter_map(
            |(file, policy)| {
                Some(format!(
                    "{}: {from} {}: {}.",
                    file.source.name(),
                    policy["metadata"]["name"],
                    inexpressible(policy)?
                ))
            },
        );
        let ids = reader.manifests.policies().map(|policy| policy.source.id()).filter(|id| id.kind == from);
        let clashes = ids.filter(|id| reader.manifests.defines(&Id { kind: conversion.to.kind, ..id.clone() }));
        let clashes = clashes
            .map(|id| format!("{id}: a policy of the other kind has its name, and one would replace the other."));
        let refusals: Vec<_> = refusals.chain(clashes).collect();
        if !refusals.is_empty() {
            warn(refusals.into_iter().chain(["Nothing was converted.".to_owned()]));
            return Ok(false);
        }

        let differing = self.read_differently(policies());
        let changes = match &differing[..] {
            [] => Vec::new(),
            some => {
                self.changed_connections(Snapshot::of_files(reader.manifests, settings.clone()), some, namespace)?
            }
        };
        self.write(&files)?;
        let outcome = if changes.is_empty() {
            "No connection changes."
        } else {
            "These connections change, since ovn-kubernetes reads some ports in another way than the API defines:"
        };
        let summary = format!("Converted {} to {}. {outcome}", counted(count, "object"), conversion.to.kind);
        [&summary].into_iter().chain(&changes).try_for_each(|line| writeln!(std::io::stderr(), "{}", plain(line)))?;
        Ok(changes.is_empty())
    }

    fn convert_file(&self, source: ManifestSource, reader: &mut Reader) -> anyhow::Result<ConvertedFile> {
        let name = source.name();
        if self.in_place && !matches!(source, ManifestSource::File(_)) {
            bail!("--in-place cannot write {name}; name the files that hold the policies");
        }
        let bytes = source.read().with_context(|| name.clone())?;
        reader.add_input(Input { name: name.clone(), bytes: bytes.clone(), built_from: None })?;
        let text = decode_text(bytes)?;
        let policies = self.conversion().policies_in(&text)?;
        Ok(ConvertedFile { source, policies, text: self.conversion().rewrite(&text).context(name)? })
    }

    fn write(&self, files: &[ConvertedFile]) -> anyhow::Result<()> {
        if !self.in_place {
            let texts = Vec::from_iter(files.iter().map(|file| file.text.trim_end_matches('\n')));
            return print(|out| writeln!(out, "{}", texts.join("\n---\n")));
        }
        for ConvertedFile { source, text, .. } in files.iter().filter(|file| !file.policies.is_empty()) {
            if let ManifestSource::File(path) = source {
                replace(path, text).with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(())
    }
}

/// A failure leaves the old file whole.
fn replace(path: &Path, text: &str) -> anyhow::Result<()> {
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    Ok(file.persist(path).map(drop)?)
}
