//! Finds the Git repository of a working directory that a transcript names, where this machine has it.

use std::{fs, path::Path};

/// A worktree's `.git` file has one path.
const MAX_GIT_FILE_BYTES: u64 = 8192;

pub fn find_repository(directory: &str) -> Option<String> {
    // Opening a network path would connect to its host.
    let is_network_path = directory.starts_with("//") || directory.starts_with(r"\\");
    let directory = Path::new(directory);
    if is_network_path || !directory.is_absolute() {
        return None;
    }
    // A home directory can be a repository of settings.
    let home = std::env::home_dir();
    let root = directory
        .ancestors()
        .take_while(|path| Some(*path) != home.as_deref())
        .find(|path| path.join(".git").exists())?;
    let name = find_main_worktree(root).or_else(|| Some(root.file_name()?.to_str()?.into()))?;
    Some(name.trim_suffix(".git").into())
}

/// A linked worktree has a `.git` file with `gitdir: REPOSITORY/.git/worktrees/NAME`.
fn find_main_worktree(root: &Path) -> Option<String> {
    let path = root.join(".git");
    path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_GIT_FILE_BYTES)?;
    let text = fs::read_to_string(path).ok()?;
    let (git_directory, _) = text.strip_prefix("gitdir:")?.trim().rsplit_once("/worktrees/")?;
    git_directory.rsplit('/').find(|name| !name.starts_with('.')).map(String::from)
}
