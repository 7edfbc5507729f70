//! Finds what a path stands for: a file, the manifests below a folder, or what a Kustomization builds.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use analysis::files::{Input, MAX_BYTES, Manifests, Reader, Reading};
use anyhow::{Context, bail, ensure};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The commands that build a Kustomization, in the order that they are tried.
const BUILDERS: [[&str; 2]; 2] = [["kustomize", "build"], ["kubectl", "kustomize"]];

pub fn read_files(reading: Reading, paths: &[PathBuf], allows_empty_folder: bool) -> anyhow::Result<Manifests> {
    let mut reader = Reader::new(reading);
    for path in paths {
        let (inputs, objects_before) = (ManifestSource::find(path)?, reader.object_count);
        ensure!(
            allows_empty_folder || !inputs.is_empty(),
            "the folder {} holds no .yaml, .yml or .json file",
            path.display()
        );
        for input in inputs {
            let name = input.name();
            let bytes = input.read().with_context(|| name.clone())?;
            reader.add_input(Input { name, bytes, built_from: input.built_from() })?;
        }
        if reader.object_count == objects_before {
            let name = if *path == *"-" { ManifestSource::Stdin.name() } else { path.display().to_string() };
            reader.manifests.empty_inputs.push(name);
        }
    }
    Ok(reader.manifests)
}

pub enum ManifestSource {
    Stdin,
    File(PathBuf),
    Kustomization(PathBuf),
}

impl ManifestSource {
    /// The files of a folder come in the order of their names.
    pub fn find(path: &Path) -> anyhow::Result<Vec<Self>> {
        if path == "-" {
            return Ok(vec![Self::Stdin]);
        }
        if kustomization_in(path).is_some() {
            return Ok(vec![Self::Kustomization(path.to_owned())]);
        }
        let files = if path.is_dir() { visible_files(path)? } else { vec![path.to_owned()] };
        files.iter().try_for_each(|file| refuse_what_needs_rendering(file))?;
        let is_manifest = |file: &PathBuf| {
            file.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
        };
        Ok(files.into_iter().filter(|file| file == path || is_manifest(file)).map(Self::File).collect())
    }

    pub fn name(&self) -> String {
        match self {
            Self::Stdin => "standard input".to_owned(),
            Self::File(path) => path.display().to_string(),
            Self::Kustomization(folder) => format!("the Kustomization in {}", folder.display()),
        }
    }

    fn built_from(&self) -> Option<String> {
        let Self::Kustomization(folder) = self else { return None };
        Some(kustomization_in(folder)?.display().to_string())
    }

    pub fn read(&self) -> anyhow::Result<Vec<u8>> {
        let too_large = || format!("the input is larger than the limit of {} MiB", MAX_BYTES >> 20);
        let limit = MAX_BYTES as u64;
        let mut bytes = Vec::new();
        match self {
            Self::Stdin => drop(std::io::stdin().take(limit + 1).read_to_end(&mut bytes)?),
            Self::File(path) => {
                let file = std::fs::File::open(path)?;
                ensure!(file.metadata()?.len() <= limit, too_large());
                file.take(limit + 1).read_to_end(&mut bytes)?;
            }
            Self::Kustomization(folder) => bytes = build(folder)?,
        }
        ensure!(bytes.len() <= MAX_BYTES, too_large());
        Ok(bytes)
    }
}

fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    KUSTOMIZATIONS.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

fn visible_files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(is_visible).collect::<Result<Vec<_>, _>>()?;
    Ok(entries.into_iter().filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect())
}

/// Read as plain YAML, a chart or a Kustomization would give objects that are never applied.
fn refuse_what_needs_rendering(file: &Path) -> anyhow::Result<()> {
    let folder = file.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref()).display();
    match file.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "Chart.yaml" => {
            bail!(
                "{folder} is a Helm chart; pipe in the output of `helm template RELEASE {folder}`, and give - as the file"
            )
        }
        // Only the user knows which of a base and its overlays is deployed.
        name if KUSTOMIZATIONS.contains(&name) => bail!(
            "{folder} has a Kustomization; give each folder that is deployed by itself, or pipe in the output of \
             `kubectl kustomize {folder}` and give - as the file"
        ),
        _ => Ok(()),
    }
}

fn build(folder: &Path) -> anyhow::Result<Vec<u8>> {
    // An absolute path cannot be taken for a flag or a repository's address.
    let absolute = std::path::absolute(folder)?;
    for [program, verb] in BUILDERS {
        let output = match Command::new(program).arg(verb).arg(&absolute).stdin(Stdio::null()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            output => output.with_context(|| format!("cannot run {program}"))?,
        };
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{program} {verb} {}` failed: {}", folder.display(), complaint.trim());
        return Ok(output.stdout);
    }
    bail!(
        "neither kustomize nor kubectl is on the PATH; install one, or pipe in the output of `kubectl kustomize {}` \
         and give - as the file",
        folder.display()
    )
}
