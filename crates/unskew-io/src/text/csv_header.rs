//! Finds a CSV file's separator and column names in its first lines.

use super::blocks::{BYTE_ORDER_MARK, Block, NOT_UTF8, Problem};
use super::csv_records::{Cell, Dialect, Records};
use super::dates;
use super::guess::is_missing;
use super::numbers::is_number;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_ROWS: usize = 50;

pub(super) struct Header {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The offset of the first row of data.
    pub end: u64,
}

/// Spark's name for a column that has none.
pub(super) fn unnamed(place: usize) -> String {
    format!("_c{place}")
}

/// `expected` is the separator that the file's extension promises.
pub(super) fn find(block: &Block, expected: u8, has_header: Option<bool>) -> Result<Header, Problem> {
    let mut text = block.text()?.trim_start_matches(BYTE_ORDER_MARK);
    let mut separators = SEPARATORS.as_slice();
    // Excel's way to state the separator.
    if let [b's', b'e', b'p', b'=', separator @ 0..128, b'\r' | b'\n', ..] = text.as_bytes() {
        separators = std::slice::from_ref(separator);
        text = &text["sep=;".len()..];
    }
    let samples = separators.iter().map(|&separator| Sample::take(text, separator));
    let rank = |sample: &Sample| {
        let is_expected = sample.dialect.separator == expected;
        let is_tab = sample.dialect.separator == b'\t';
        (sample.even_rows(), std::cmp::Reverse(sample.first), is_expected && is_tab, sample.width(), is_expected)
    };
    let best = samples.filter(|sample| sample.width() > 1).max_by_key(rank);
    let sample = best.unwrap_or_else(|| Sample::take(text, expected));
    let Some(row) = sample.rows.get(sample.first) else {
        return Err(match Records::new(text.trim_start(), sample.dialect).read(&mut Vec::new()) {
            Err(bad) => block.problem(bad.0, bad.1),
            Ok(_) => Problem::new("the file is empty"),
        });
    };
    if row.cells.iter().any(|cell| cell.raw.contains('\0')) {
        return Err(Problem::new(NOT_UTF8));
    }

    if let Some(second) = sample.second_header().filter(|_| has_header.is_none()) {
        let message = "this looks like a second header row, or a row of units. \
                       Leave one header row, or read this one as data by adding ?header=true to the path";
        return Err(block.problem(second.start, message));
    }
    let has_header = has_header.unwrap_or_else(|| !sample.starts_with_data());
    let name = |(place, cell): (usize, &Cell)| match cell.text(sample.dialect).trim() {
        name if has_header && !name.is_empty() => name.to_owned(),
        _ => unnamed(place),
    };
    let needs_no_quotes =
        |cell: &Cell| cell.raw.chars().all(|c| c.is_alphanumeric() || c == '_') && !is_number(cell.raw);
    let quotes_all = row.cells.iter().all(|cell| cell.is_quoted) && row.cells.iter().any(needs_no_quotes);
    Ok(Header {
        dialect: Dialect { quotes_all, ..sample.dialect },
        names: row.cells.iter().enumerate().map(name).collect(),
        end: block.offset_of(if has_header { row.after } else { row.start }),
    })
}

struct Row<'a> {
    cells: Vec<Cell<'a>>,
    start: &'a str,
    after: &'a str,
    follows_gap: bool,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_blank()).count()
    }

    fn is_all_text(&self) -> bool {
        self.cells.iter().all(|cell| matches!(Class::of(cell), Class::Blank | Class::Text))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Blank,
    Number,
    Date,
    Text,
}

impl Class {
    fn of(cell: &Cell) -> Self {
        match cell.raw.trim() {
            "" => Self::Blank,
            text if is_number(text) => Self::Number,
            text if dates::scan(text).is_some() => Self::Date,
            _ => Self::Text,
        }
    }
}

/// The first rows that are not empty, as one separator splits them.
struct Sample<'a> {
    dialect: Dialect,
    rows: Vec<Row<'a>>,
    /// The table's first row, below any title.
    first: usize,
    has_bad_quote: bool,
}

impl<'a> Sample<'a> {
    fn take(text: &'a str, separator: u8) -> Self {
        let plain = Self::read(text, Dialect::plain(separator));
        let is_padded = |cell: &Cell| !cell.is_quoted && cell.raw.starts_with(' ');
        let padded = match plain.table() {
            [header, next, ..] if header.cells.len() > 1 => {
                header.cells[1..].iter().all(is_padded) && next.cells.get(1).is_some_and(is_padded)
            }
            _ => false,
        };
        if padded { Self::read(text, Dialect { padded, ..Dialect::plain(separator) }) } else { plain }
    }

    fn read(text: &'a str, dialect: Dialect) -> Self {
        let doubled = Self::split(text, dialect);
        if !doubled.has_bad_quote {
            return doubled;
        }
        let escaped = Self::split(text, Dialect { backslashes: true, ..dialect });
        if escaped.rows.len() > doubled.rows.len() { escaped } else { doubled }
    }

    /// Stops at the first misplaced quote.
    fn split(text: &'a str, dialect: Dialect) -> Self {
        let mut records = Records::new(text, dialect);
        let (mut rows, mut follows_gap, mut has_bad_quote) = (Vec::new(), false, false);
        while rows.len() < SAMPLE_ROWS {
            let (start, mut cells) = (records.rest(), Vec::new());
            let read = records.read(&mut cells);
            has_bad_quote = read.is_err();
            if !read.unwrap_or(false) {
                break;
            }
            let row = Row { cells, start, after: records.rest(), follows_gap };
            follows_gap = row.filled() == 0;
            if !follows_gap {
                rows.push(row);
            }
        }
        Self { dialect, first: title_rows(&rows), rows, has_bad_quote }
    }

    fn table(&self) -> &[Row<'a>] {
        &self.rows[self.first..]
    }

    fn width(&self) -> usize {
        self.table().first().map_or(0, |row| row.cells.len())
    }

    /// The percentage of rows that are as wide as the first.
    fn even_rows(&self) -> usize {
        100 * self.table().iter().filter(|row| row.cells.len() == self.width()).count() / self.table().len().max(1)
    }

    /// A row of words below the header, over two or more columns that otherwise hold only numbers or dates.
    fn second_header(&self) -> Option<&Row<'a>> {
        let [_, second, below @ ..] = self.table() else { return None };
        let is_value = |cell: &Cell| matches!(Class::of(cell), Class::Number | Class::Date);
        let is_label = |(place, cell): &(usize, &Cell)| {
            !is_missing(cell.raw.trim()) && below.iter().all(|row| row.cells.get(*place).is_some_and(is_value))
        };
        let labels = second.cells.iter().enumerate().filter(is_label).count();
        (below.len() > 1 && second.is_all_text() && labels > 1).then_some(second)
    }

    /// Spark writes no header unless it is asked to. Then the first row has numbers or dates where the second has.
    fn starts_with_data(&self) -> bool {
        let Some(first) = self.table().first() else { return false };
        let second = self.table().get(1).unwrap_or(first);
        let alike = first.cells.iter().zip(&second.cells).all(|(a, b)| {
            let (a, b) = (Class::of(a), Class::of(b));
            a == b || a == Class::Blank || b == Class::Blank
        });
        // Programs quote names that look like values, but for years and for the column numbers of pandas.
        let is_value = |cell: &&Cell| !cell.is_quoted && matches!(Class::of(cell), Class::Number | Class::Date);
        let values: Vec<_> = first.cells.iter().filter(is_value).map(|cell| cell.raw.trim().parse().ok()).collect();
        let are_years = values.iter().all(|value| value.is_some_and(|year| (1900..=2100).contains(&year)));
        let are_places = values.len() == first.filled() && values.iter().copied().eq((0..values.len()).map(Some));
        alike && !values.is_empty() && !(values.len() > 1 && (are_years || are_places))
    }
}

/// Leading comments and rows of one or two cells are a title, but only if what follows is plainly a header: all text,
/// and either set off from them or above numbers or dates. Otherwise they stay, and uneven rows are reported.
fn title_rows(rows: &[Row]) -> usize {
    let widest = rows.iter().map(Row::filled).max().unwrap_or(0);
    let is_comment = |row: &Row| row.start.starts_with("# ") && row.filled() < widest;
    let is_title = |row: &&Row| is_comment(row) || (row.filled() < widest.min(3) && !row.cells[0].is_blank());
    let titles = rows.iter().take_while(is_title).count();
    match &rows[titles..] {
        [header, below @ ..] if titles > 0 && header.is_all_text() => {
            let is_set_off = header.follows_gap || rows[..titles].iter().all(is_comment);
            // Two cells in a row of full width may be a header with unnamed columns.
            let is_only_title =
                rows[..titles].iter().all(|row| row.filled() == 1 || row.cells.len() != header.cells.len());
            let has_values = below.first().is_some_and(|row| !row.is_all_text());
            if is_set_off || (is_only_title && has_values) { titles } else { 0 }
        }
        _ => 0,
    }
}
