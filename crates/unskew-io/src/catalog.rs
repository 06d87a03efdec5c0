//! Table names, and the paths that they stand for.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;

use crate::error::InFile;
use crate::format::FileName;
use crate::listing::{is_hidden, local_path};
use crate::table::open_table;

/// Named tables. Nothing is read until a table is opened, so a broken table harms only the queries that use it.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    named: BTreeMap<String, String>,
    found: BTreeMap<String, Vec<String>>,
}

impl Catalog {
    /// Makes each sub-folder and each data file in `dir` a table of that name, without the extension.
    pub fn add_folder(&mut self, dir: &Path) -> Result<()> {
        for entry in fs::read_dir(local_path(dir)?).in_file(dir)? {
            let entry = entry.in_file(dir)?;
            let (path, file_name) = (entry.path(), entry.file_name());
            let parts = FileName::of(&path);
            let name = match parts.format() {
                _ if is_hidden(&file_name) => continue,
                Some(_) => parts.stem.strip_suffix(".snappy").unwrap_or(&parts.stem).to_owned(),
                None if path.is_dir() => file_name.to_string_lossy().to_lowercase(),
                None => continue,
            };
            let paths = self.found.entry(name).or_default();
            paths.push(path.to_string_lossy().into_owned());
            paths.sort();
            paths.dedup();
        }
        Ok(())
    }

    /// Names a file, folder or glob. It hides a table of the same name from [`Self::add_folder`].
    pub fn add_table(&mut self, name: &str, path: &str) -> Result<()> {
        if name.is_empty() {
            return plan_err!("a table needs a name, as in sales=PATH");
        }
        if self.named.entry(name.to_lowercase()).or_insert_with(|| path.to_owned()) != path {
            return plan_err!("the table `{name}` is given twice, with different paths");
        }
        Ok(())
    }

    /// The tables' names, in lower case and in order.
    pub fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.named.keys().chain(self.found.keys()).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Opens the table of this name, in any letter case.
    pub async fn open(&self, name: &str, state: &SessionState) -> Result<Arc<dyn TableProvider>> {
        open_table(self.path_of(name)?, state).await
    }

    fn path_of(&self, name: &str) -> Result<&str> {
        let key = name.to_lowercase();
        match (self.named.get(&key), self.found.get(&key).map(Vec::as_slice)) {
            (Some(path), _) | (None, Some([path])) => Ok(path),
            (None, Some(paths)) => {
                plan_err!("the table `{name}` could be {}. Choose one with --table {name}=PATH", paths.join(" or "))
            }
            (None, None) if self.names().is_empty() => {
                plan_err!("there is no table `{name}`. Give its files with --data DIR or --table {name}=PATH")
            }
            (None, None) => plan_err!("there is no table `{name}`. The tables are: {}", self.names().join(", ")),
        }
    }
}
