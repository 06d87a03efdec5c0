//! The commands and flags. Whatever is refused here is a usage error, with exit code 2.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use unskew::{SplitLimits, Strategy, WriteMode};

const EXAMPLES_FIRST: &str = "{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}";

const EXAMPLES: &str = "\
Examples:
  unskew demo
  unskew profile data/transactions --key merchant_id
  unskew explain daily.sql --data data
  unskew run daily.sql --data data -o daily.parquet";

const DEMO_EXAMPLES: &str = "\
Examples:
  unskew demo
  unskew demo --rows 100000000 --keep data";

const PROFILE_EXAMPLES: &str = "\
Examples:
  unskew profile data/transactions
  unskew profile data/transactions --key merchant_id,event_date
  unskew profile events.csv --key user_id --where \"kind = 'click'\" --format json";

const EXPLAIN_EXAMPLES: &str = "\
Examples:
  unskew explain daily.sql --data data
  unskew explain daily.sql --data data --partitions 800 --broadcast-limit 10MB --format json";

const RUN_EXAMPLES: &str = "\
Examples:
  unskew run daily.sql --data data -o daily.parquet
  unskew run -c 'SELECT count(*) FROM t' --table t=events.csv
  unskew run daily.sql --data data --partitions 200 --report tasks.json
  unskew run daily.sql --data data --compare";

const SPLIT: &str = "Adaptive split";

/// Spark's default.
pub const DEFAULT_PARTITIONS: usize = 200;
const MOST_THREADS: u64 = 1024;
const MOST_PARTITIONS: u64 = 100_000;

/// Finds and fixes data skew
#[derive(Parser)]
#[command(name = "unskew", version, help_template = EXAMPLES_FIRST, before_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make skewed merchant data, and run a join on it without and with the fix
    #[command(help_template = EXAMPLES_FIRST, before_help = DEMO_EXAMPLES)]
    Demo(DemoArgs),
    /// Show a table's hot keys, and what they would do to N partitions
    #[command(help_template = EXAMPLES_FIRST, before_help = PROFILE_EXAMPLES)]
    Profile(ProfileArgs),
    /// Show which fix each join of a query gets, and why, from samples alone
    #[command(help_template = EXAMPLES_FIRST, before_help = EXPLAIN_EXAMPLES)]
    Explain(Box<ExplainArgs>),
    /// Run a Spark SQL query with the skew gone
    #[command(help_template = EXAMPLES_FIRST, before_help = RUN_EXAMPLES)]
    Run(Box<RunArgs>),
}

impl Command {
    pub fn threads(&self) -> Option<usize> {
        match self {
            Self::Demo(args) => args.machine.threads,
            Self::Profile(args) => args.machine.threads,
            Self::Explain(args) => args.query.machine.threads,
            Self::Run(args) => args.query.machine.threads,
        }
    }
}

#[derive(Args)]
pub struct MachineArgs {
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = one_to(MOST_THREADS))]
    pub threads: Option<usize>,
}

#[derive(Args)]
pub struct DemoArgs {
    /// Transactions to make
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    pub rows: u64,
    /// Keep the two tables in this folder
    #[arg(long, value_name = "DIR")]
    pub keep: Option<PathBuf>,
    /// Write both runs' stages and tasks
    #[arg(long, value_name = "FILE.json", value_parser = report_path)]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
pub struct ProfileArgs {
    /// A Parquet, CSV or JSON Lines file, or a folder or glob of them
    pub path: String,
    /// The columns of one key [default: rank the likely key columns]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub key: Vec<String>,
    /// Count only the rows that meet this Spark SQL condition
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// Estimate from this fraction of the rows, such as 0.01
    #[arg(long, value_name = "F", value_parser = fraction)]
    pub sample: Option<f64>,
    /// The shuffle tasks to judge by
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PARTITIONS, value_parser = one_to(MOST_PARTITIONS))]
    pub partitions: usize,
    /// The rows of one salt bucket [default: an even share, at most 2 million]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub target_rows: Option<u64>,
    /// How to print the profile
    #[arg(long, value_enum, default_value_t = ViewFormat::Table)]
    pub format: ViewFormat,
    /// The session's time zone, such as Asia/Kolkata
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true)]
    pub timezone: String,
    #[command(flatten)]
    pub machine: MachineArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("sql").required(true))]
pub struct QueryArgs {
    /// A .sql file, or - for standard input
    #[arg(group = "sql")]
    pub query: Option<PathBuf>,
    /// The query itself
    #[arg(short = 'c', value_name = "SQL", group = "sql", allow_hyphen_values = true)]
    pub command: Option<String>,
    /// The value of ${NAME} in the query
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub vars: Vec<(String, String)>,
    /// The session's time zone, such as Asia/Kolkata
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true)]
    pub timezone: String,
    #[command(flatten)]
    pub machine: MachineArgs,
    /// The most memory for joins, aggregates and sorts, such as 1GB
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    pub memory_limit: Option<usize>,

    /// A folder in which each sub-folder or file is a table of that name
    #[arg(long, value_name = "DIR", help_heading = "Tables")]
    pub data: Vec<PathBuf>,
    /// A table from a file, folder or glob
    #[arg(long = "table", value_name = "NAME=PATH", value_parser = name_and_value, help_heading = "Tables")]
    pub tables: Vec<(String, String)>,

    /// Plan for N shuffle tasks that share no memory; a run rehearses that plan
    #[arg(long, value_name = "N", value_parser = one_to(MOST_PARTITIONS), help_heading = "Skew")]
    pub partitions: Option<usize>,
    /// The fix to use; off is the plain hash-partitioned plan
    #[arg(long, default_value_t, value_parser = strategy(), help_heading = "Skew")]
    pub strategy: Strategy,
    /// The most decoded bytes that one fix may broadcast, such as 2MB
    #[arg(long, value_name = "SIZE", help_heading = "Skew")]
    pub broadcast_limit: Option<ByteSize>,
    /// The rows that a task should get [default: an even share, at most 2 million]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Skew")]
    pub target_rows: Option<u64>,

    /// Split a partition that is more than this many times the median (Spark's skewedPartitionFactor)
    #[arg(long, value_name = "F", default_value_t = SplitLimits::default().factor, value_parser = factor, help_heading = SPLIT)]
    pub split_factor: f64,
    /// And larger than this (skewedPartitionThresholdInBytes) [default: 256MiB, or 0 with --strategy split]
    #[arg(long, value_name = "SIZE", help_heading = SPLIT)]
    pub split_threshold: Option<ByteSize>,
    /// The most that a piece, or merged partitions, should hold (advisoryPartitionSizeInBytes) [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = memory_size, help_heading = SPLIT)]
    pub advisory_size: Option<usize>,
}

#[derive(Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    pub query: QueryArgs,
    /// How to print the explanation
    #[arg(long, value_enum, default_value_t = ViewFormat::Table, help_heading = "Output")]
    pub format: ViewFormat,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub query: QueryArgs,
    /// Run under each strategy that applies, check that the answers are equal, and print their loads and times
    #[arg(long, conflicts_with_all = ["output", "strategy"], help_heading = "Skew")]
    pub compare: bool,

    /// Write the result in the format of this extension; without one, as a folder of Parquet files
    #[arg(short, long, value_name = "PATH", help_heading = "Output")]
    pub output: Option<PathBuf>,
    /// What to do if the output exists [default: refuse]
    #[arg(long, value_enum, requires = "output", help_heading = "Output")]
    pub mode: Option<Mode>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t = ResultFormat::Table, conflicts_with = "output", help_heading = "Output")]
    pub format: ResultFormat,
    /// Write the stages, tasks, findings and fixes
    #[arg(long, value_name = "FILE.json", value_parser = report_path, help_heading = "Output")]
    pub report: Option<PathBuf>,
}

impl RunArgs {
    /// The format of `--compare`, if it is asked for. Exits on one that only rows can have.
    pub fn comparison_format(&self) -> Option<ViewFormat> {
        self.compare.then(|| match self.format {
            ResultFormat::Table => ViewFormat::Table,
            ResultFormat::Json => ViewFormat::Json,
            ResultFormat::Csv | ResultFormat::Markdown => {
                clap::Error::raw(ErrorKind::ArgumentConflict, "--compare prints only --format table or json\n").exit()
            }
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ViewFormat {
    Table,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ResultFormat {
    Table,
    Csv,
    Json,
    Markdown,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    Overwrite,
    Append,
}

impl From<Mode> for WriteMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Overwrite => Self::Overwrite,
            Mode::Append => Self::Append,
        }
    }
}

fn one_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn strategy() -> impl TypedValueParser<Value = Strategy> {
    PossibleValuesParser::new(Strategy::ALL.map(Strategy::name)).try_map(|name| name.parse::<Strategy>())
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("expected a name, then = and its value"),
    }
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).ok_or("expected a fraction above 0 and at most 1")
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor >= 0.0).ok_or("expected a number from 0 up")
}

fn memory_size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    bytes.filter(|bytes| *bytes > 0).ok_or("expected a size above zero, such as 500MB or 4GiB")
}

fn report_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    if is_json { Ok(path) } else { Err("a report is written as JSON, so its name must end in .json") }
}
