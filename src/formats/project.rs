//! Names the repository that a coding agent's working directory belongs to.

use super::exchange::Hints;

const SEPARATORS: [char; 2] = ['/', '\\'];
/// A directory with such a name, such as `.worktrees` or `shop-worktrees`, has a worktree in each subdirectory.
const WORKTREE_SUFFIXES: [&str; 2] = ["worktrees", "worktree"];
const HOME_PARENTS: [&str; 2] = ["Users", "home"];

/// Without the file system, a directory that is not in a worktree counts as a repository's root.
pub fn name_project(directory: &str, hints: &Hints) -> Option<String> {
    if let Some(name) = hints.find_repository.and_then(|find_repository| find_repository(directory)) {
        return Some(name);
    }
    let mut names: Vec<_> = directory.split(SEPARATORS).filter(|name| !name.is_empty()).collect();
    if let Some(index) = names.windows(2).position(|pair| pair == [".claude", "worktrees"]) {
        names.truncate(index);
    }
    let last_name = names.last().copied();
    (0..names.len()).find_map(|index| find_worktree_owner(&names, index)).or(last_name).map(String::from)
}

/// The repository, if `names[index]` is a directory of worktrees.
fn find_worktree_owner<'a>(names: &[&'a str], index: usize) -> Option<&'a str> {
    let child = names.get(index + 1)?;
    let prefix = WORKTREE_SUFFIXES.iter().find_map(|suffix| names[index].strip_suffix(suffix))?;
    let owner = prefix.trim_end_matches(['-', '_', '.']);
    let parents = &names[..index];
    let is_in_home =
        matches!(parents, [.., home_parent, _] if HOME_PARENTS.contains(home_parent)) || parents == ["root"];
    match parents.last() {
        _ if !owner.is_empty() && !owner.starts_with('.') => Some(owner),
        Some(parent) if owner.is_empty() && !parent.starts_with('.') && !is_in_home => Some(parent),
        // A directory that a tool shares between repositories, such as `~/.cursor/worktrees/shop/abc`.
        _ => Some(child),
    }
}

/// Windows logs one drive in either letter case.
pub fn is_within(directory: &str, root: &str) -> bool {
    directory.split_at_checked(root.len()).is_some_and(|(prefix, rest)| {
        prefix.eq_ignore_ascii_case(root) && (rest.is_empty() || rest.starts_with(SEPARATORS))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worktree_has_the_name_of_its_repository() {
        for directory in [
            "/srv/shop/",
            "/Users/ann/src/shop/.worktrees/1",
            "/Users/ann/src/shop/.worktrees/ann/fix/api",
            "/home/ann/shop/.claude/worktrees/agent-a1/src",
            "/home/ann/src/shop-worktrees/fix",
            "/home/ann/src/shop.worktrees/fix",
            "/home/ann/worktrees/shop/fix",
            "/home/ann/.cursor/worktrees/shop/abc",
            "/Users/ann/.claude-worktrees/shop/fix",
            r"C:\Users\ann\shop\.worktrees\2",
        ] {
            assert_eq!(name_project(directory, &Hints::default()).as_deref(), Some("shop"), "{directory}");
        }
    }
}
