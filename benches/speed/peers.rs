//! Runs the scripts that generate the common workloads and measure other tools.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

pub const TRANSCRIPT_MB: &str = "500";

pub struct Peers {
    script_directory: PathBuf,
    /// Keeps the peers' installations and the workloads between runs.
    cache_directory: PathBuf,
    seed: u64,
    skips_measurements: bool,
}

impl Peers {
    pub fn new(script_directory: PathBuf, seed: u64, skips_measurements: bool) -> Peers {
        let cache_directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
        fs::create_dir_all(&cache_directory).unwrap();
        Peers { script_directory, cache_directory, seed, skips_measurements }
    }

    fn build_command(&self, script: &str) -> Command {
        let mut command = Command::new("python3");
        command.arg("-B").arg(self.script_directory.join(script));
        command.env("PEERS_HOME", &self.cache_directory).stderr(Stdio::inherit());
        command
    }

    /// Returns the path of the workload, and generates it unless it is cached.
    pub fn prepare_workload(&self, profile: &str, call_count: usize) -> PathBuf {
        let path = self.cache_directory.join(format!("{profile}-{call_count}-{}.jsonl", self.seed));
        if !path.exists() {
            let partial_path = self.cache_directory.join("partial");
            let file = File::create(&partial_path).unwrap();
            let mut command = self.build_command("workload.py");
            command.args([profile, "--count", &call_count.to_string(), "--seed", &self.seed.to_string()]);
            assert!(command.stdout(file.try_clone().unwrap()).status().unwrap().success());
            file.sync_all().unwrap();
            fs::rename(partial_path, &path).unwrap();
        }
        path
    }

    /// The ccusage script writes the transcripts on its first run.
    pub fn get_transcript_directory(&self) -> PathBuf {
        self.cache_directory.join(format!("transcripts-{TRANSCRIPT_MB}/projects"))
    }

    /// Returns the number at `json_pointer` in the first JSON value that `script` prints, or `None` under `--alone`.
    pub fn measure_peer(&self, script: &str, arguments: &[&dyn AsRef<OsStr>], json_pointer: &str) -> Option<f64> {
        if self.skips_measurements {
            return None;
        }
        let output = self.build_command(script).args(arguments).output().unwrap();
        assert!(output.status.success(), "{script} failed with {}", output.status);
        let results: Value = serde_json::Deserializer::from_slice(&output.stdout).into_iter().next().unwrap().unwrap();
        Some(results.pointer(json_pointer).and_then(Value::as_f64).unwrap())
    }
}
