//! Surveys and decodes JSON Lines files.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use datafusion::error::Result;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::blocks::{BYTE_ORDER_MARK, Block, Problem, TextFile};
use super::column::{CHANGED, ColumnBuilder};
use super::guess::{self, Spelling};
use super::{ColumnSurvey, Layout, Survey, Syntax, TextOptions};
use crate::error::{InFile, file_error};

const MIXED: &str = "holds more than one of objects, arrays and plain values";

/// The narrowest kind that holds all values seen under one key.
#[derive(Clone, Debug, Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Boolean,
    Integer,
    /// Too long for 64 bits.
    LongInteger,
    Double,
    /// The strings `NaN` and `Infinity`, which is how Spark writes those doubles.
    NotFinite,
    Text,
    Array(Box<ColumnSurvey>),
    Object(Vec<ColumnSurvey>),
}

impl Shape {
    fn widen(&mut self, other: &Self) -> Result<(), &'static str> {
        use Shape::*;
        *self = match (&mut *self, other) {
            (_, Null) | (Boolean, Boolean) | (Integer, Integer) | (NotFinite, NotFinite) => return Ok(()),
            (Null, _) => other.clone(),
            (Array(item), Array(other)) => return item.merge(other),
            (Object(keys), Object(others)) => return merge_keys(keys, others).map_err(|_| MIXED),
            (Array(_) | Object(_), _) | (_, Array(_) | Object(_)) => return Err(MIXED),
            (Integer | LongInteger, Integer | LongInteger) => LongInteger,
            (Integer | LongInteger | Double | NotFinite, Integer | LongInteger | Double | NotFinite) => Double,
            _ => Text,
        };
        Ok(())
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::LongInteger => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0),
            Self::Double => DataType::Float64,
            Self::Null | Self::NotFinite | Self::Text => DataType::Utf8View,
            Self::Array(item) => DataType::new_list(item.shape.data_type(), true),
            Self::Object(keys) => {
                DataType::Struct(keys.iter().map(|key| Field::new(&key.name, key.shape.data_type(), true)).collect())
            }
        }
    }
}

impl ColumnSurvey {
    fn of_json(name: &str) -> Self {
        let mut survey = Self { name: name.to_owned(), ..Self::default() };
        survey.guess.only_dates();
        survey
    }

    fn merge(&mut self, other: &Self) -> Result<(), &'static str> {
        self.bytes += other.bytes;
        self.guess.merge(&other.guess);
        self.shape.widen(&other.shape)
    }
}

/// Fails with the name of a key whose values do not go together.
fn merge_keys<'a>(keys: &mut Vec<ColumnSurvey>, others: &'a [ColumnSurvey]) -> Result<(), &'a str> {
    for (expected, other) in others.iter().enumerate() {
        let place = place_of(keys, &other.name, expected);
        keys[place].merge(other).map_err(|_| other.name.as_str())?;
    }
    Ok(())
}

/// Keys mostly come in the same order on every line, so `expected` saves the search.
fn place_of(keys: &mut Vec<ColumnSurvey>, name: &str, expected: usize) -> usize {
    if keys.get(expected).is_some_and(|key| key.name == name) {
        return expected;
    }
    keys.iter().position(|key| key.name == name).unwrap_or_else(|| {
        keys.push(ColumnSurvey::of_json(name));
        keys.len() - 1
    })
}

fn text_of(block: &Block) -> Result<&str, Problem> {
    Ok(block.text()?.trim_start_matches(BYTE_ORDER_MARK))
}

pub(super) fn inspect(file: &TextFile, threads: usize) -> Result<Layout, Problem> {
    let (bounds, parts) = Layout::survey(file, Syntax::Json, 0, threads, survey_block)?;
    let mut survey = Survey::default();
    for part in &parts {
        survey.rows += part.rows;
        merge_keys(&mut survey.columns, &part.columns).map_err(|key| Problem::new(format!("`{key}` {MIXED}")))?;
    }
    Ok(Layout { file: file.clone(), syntax: Syntax::Json, bounds, survey, columns: HashMap::new() })
}

fn survey_block(block: &Block) -> Result<Survey, Problem> {
    const ADVICE: &str = "JSON Lines has one object on each line";
    let mut survey = Survey::default();
    let lines = text_of(block)?.lines().flat_map(|line| line.split('\r'));
    for line in lines.map(str::trim_ascii).filter(|line| !line.is_empty()) {
        if line.starts_with('[') {
            return Err(block.problem(line, format!("this is an array, but {ADVICE}. `jq -c '.[]'` converts it")));
        }
        let mut parser = serde_json::Deserializer::from_str(line);
        let keys = Keys { keys: &mut survey.columns, offset: block.offset_of(line) };
        (&mut parser).deserialize_map(keys).and_then(|()| parser.end()).map_err(|error| {
            let text = error.to_string();
            let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
            if error.is_data() {
                return block.problem(line, cause);
            }
            let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
            let is_float_name = rest.starts_with("NaN") || rest.starts_with("Infinity");
            let advice = if is_float_name { "NaN and Infinity need quotes" } else { ADVICE };
            block.problem(line, format!("invalid JSON at character {} ({cause}). {advice}", error.column()))
        })?;
        survey.rows += 1;
    }
    Ok(survey)
}

/// Settles one column of a table. Strings that are all dates become dates, as they do in CSV.
pub(super) fn settle(
    parts: &[(&Layout, usize)],
    options: TextOptions,
    zone: &Arc<str>,
) -> Result<(DataType, Vec<Spelling>)> {
    let mut shape = Shape::Null;
    for (layout, place) in parts {
        let ColumnSurvey { name, shape: found, .. } = &layout.survey.columns[*place];
        let problem = |problem| file_error(&layout.file.path, format!("`{name}`, here and in other files, {problem}"));
        shape.widen(found).map_err(problem)?;
    }
    Ok(match shape {
        Shape::Text => guess::settle(parts, options, zone),
        _ => (shape.data_type(), vec![Spelling::Usual; parts.len()]),
    })
}

/// Returns the columns of `schema`, and the number of rows.
pub(super) fn decode(
    layout: &Layout,
    block: &Block,
    schema: &Schema,
    zone: &Arc<str>,
) -> Result<(Vec<ArrayRef>, usize)> {
    let path = &layout.file.path;
    let stored = schema.fields().iter().filter_map(|field| {
        let (place, _) = layout.columns.get(field.name())?;
        let data_type = if field.data_type().is_temporal() { &DataType::Utf8View } else { field.data_type() };
        Some(Field::new(&layout.survey.columns[*place].name, data_type.clone(), true))
    });
    let text = text_of(block).map_err(|problem| layout.file.error(problem))?.as_bytes();
    let mut decoder = ReaderBuilder::new(Arc::new(Schema::new(stored.collect::<Vec<_>>())))
        .with_coerce_primitive(true)
        .with_batch_size(memchr::memchr2_iter(b'\n', b'\r', text).count() + 1)
        .build_decoder()?;
    decoder.decode(text).in_file(path)?;
    let Some(batch) = decoder.flush().in_file(path)? else { return Ok((Vec::new(), 0)) };

    let mut decoded = batch.columns().iter();
    let mut columns = Vec::new();
    for field in schema.fields() {
        columns.push(
            match layout.columns.get(field.name()).and_then(|(_, spelling)| Some((spelling, decoded.next()?))) {
                None => new_null_array(field.data_type(), batch.num_rows()),
                Some((spelling, texts)) if field.data_type().is_temporal() => {
                    let mut dates = ColumnBuilder::new(field.data_type(), spelling, zone)?;
                    texts.as_string_view().iter().try_for_each(|text| dates.push(text)).ok_or(CHANGED).in_file(path)?;
                    dates.finish()
                }
                Some((_, values)) => Arc::clone(values),
            },
        );
    }
    Ok((columns, batch.num_rows()))
}

/// Adds an object's values to the surveys of its keys, without building them.
struct Keys<'a> {
    keys: &'a mut Vec<ColumnSurvey>,
    offset: u64,
}

impl<'de> Visitor<'de> for Keys<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut expected = 0;
        while let Some(place) = map.next_key_seed(Key { keys: self.keys, expected })? {
            map.next_value_seed(Value { survey: &mut self.keys[place], offset: self.offset })?;
            expected = place + 1;
        }
        Ok(())
    }
}

/// Finds a key's place.
struct Key<'a> {
    keys: &'a mut Vec<ColumnSurvey>,
    expected: usize,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<usize, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, name: &str) -> Result<usize, E> {
        Ok(place_of(self.keys, name, self.expected))
    }
}

/// Adds one value to a survey.
struct Value<'a> {
    survey: &'a mut ColumnSurvey,
    offset: u64,
}

impl Value<'_> {
    fn mixed<E: de::Error>(name: &str) -> E {
        E::custom(format_args!("`{name}` {MIXED}"))
    }

    fn plain<E: de::Error>(self, shape: &Shape, text: &str) -> Result<(), E> {
        self.survey.guess.see(text, self.offset);
        self.survey.bytes += text.len();
        self.survey.shape.widen(shape).map_err(|_| Self::mixed(&self.survey.name))
    }

    /// Any text that is no date stands in for the value.
    fn not_a_string<E: de::Error>(self, shape: &Shape) -> Result<(), E> {
        self.plain(shape, "0")
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.not_a_string(&Shape::Boolean)
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.not_a_string(&Shape::Integer)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.not_a_string(if i64::try_from(value).is_ok() { &Shape::Integer } else { &Shape::LongInteger })
    }

    /// serde_json hands over longer integers as doubles. The scan reads their digits again.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.not_a_string(if (i64::MAX as f64..1e38).contains(&value.abs()) {
            &Shape::LongInteger
        } else {
            &Shape::Double
        })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.plain(
            if matches!(text, "NaN" | "Infinity" | "-Infinity") { &Shape::NotFinite } else { &Shape::Text },
            text,
        )
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if matches!(self.survey.shape, Shape::Null) {
            self.survey.shape = Shape::Array(Box::new(ColumnSurvey::of_json(&self.survey.name)));
        }
        let Shape::Array(item) = &mut self.survey.shape else { return Err(Self::mixed(&self.survey.name)) };
        while items.next_element_seed(Value { survey: item, offset: self.offset })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        if matches!(self.survey.shape, Shape::Null) {
            self.survey.shape = Shape::Object(Vec::new());
        }
        let Shape::Object(keys) = &mut self.survey.shape else { return Err(Self::mixed(&self.survey.name)) };
        Keys { keys, offset: self.offset }.visit_map(map)
    }
}
