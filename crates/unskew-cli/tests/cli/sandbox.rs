//! A working folder with two small tables, and the checks that every test shares.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use serde_json::Value;
use tempfile::TempDir;

pub const JOIN: &str = "SELECT s.city, count(*) AS n, sum(o.amount) AS total \
                        FROM orders o JOIN shops s ON o.shop = s.shop GROUP BY s.city ORDER BY s.city";
pub const JOIN_CSV: &str = "city,n,total\nOslo,4000,19994000\nPune,1000,5001000\n";

pub struct Sandbox(TempDir);

impl Sandbox {
    /// `data/orders` has 5,000 rows, 3,000 of them from shop 0; `data/shops` has the 50 shops.
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        fs::create_dir(sandbox.path("tmp")).unwrap();
        let orders = (0..5_000).map(|id| {
            let shop = if id % 5 < 3 { 0 } else { id % 50 };
            format!("{id},{shop},{}\n", id * 2)
        });
        sandbox.write("data/orders.csv", "id,shop,amount\n".to_owned() + &orders.collect::<String>());
        let shops = (0..50).map(|shop| format!("{shop},{}\n", if shop % 5 == 3 { "Pune" } else { "Oslo" }));
        sandbox.write("data/shops.csv", "shop,city\n".to_owned() + &shops.collect::<String>());
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn write_parquet(&self, name: &str, columns: Vec<(&str, ArrayRef)>) {
        self.write(name, "");
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = ArrowWriter::try_new(File::create(self.path(name)).unwrap(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Every file and folder, hidden and temporary ones too, with the files' contents.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn add(folder: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                add(&path, found);
                found.insert(path.clone(), fs::read(path).unwrap_or_default());
            }
        }
        let mut found = BTreeMap::new();
        add(self.0.path(), &mut found);
        found
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unskew"));
        command.args(args).current_dir(self.0.path()).env("TMPDIR", self.path("tmp")).env_remove("CLICOLOR_FORCE");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The exit code, stdout and stderr.
    pub fn outcome(&self, args: &[&str]) -> (Option<i32>, String, String) {
        let output = self.command(args).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    pub fn stdout(&self, args: &[&str]) -> String {
        let (code, stdout, stderr) = self.outcome(args);
        assert_eq!(code, Some(0), "{args:?}: {stderr}");
        stdout
    }

    /// Runs `sql` on the tables in `data`.
    #[track_caller]
    pub fn query(&self, sql: &str, flags: &[&str]) -> String {
        self.stdout(&[&["run", "-c", sql, "--data", "data"], flags].concat())
    }

    /// Checks for the exit code, one plain message that holds `named`, and no other trace. Returns the message.
    #[track_caller]
    pub fn refuses(&self, args: &[&str], exit_code: i32, named: &str) -> String {
        let before = self.snapshot();
        let (code, stdout, stderr) = self.outcome(args);
        assert_eq!((code, stdout.as_str()), (Some(exit_code), ""), "{args:?}: {stderr}");
        assert!(stderr.starts_with("error: ") && stderr.contains(named), "{args:?}: {stderr}");
        assert_eq!(stderr.lines().filter(|line| line.starts_with("error")).count(), 1, "{stderr}");
        for noise in ["Error during planning", "Execution error", "Arrow error", "DataFusion", "panicked", "\u{1b}"] {
            assert!(!stderr.contains(noise), "{args:?}: {stderr}");
        }
        assert!(self.snapshot() == before, "{args:?} changed the folder");
        stderr
    }
}
