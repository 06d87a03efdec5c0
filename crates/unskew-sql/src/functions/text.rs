//! String functions, LIKE, regular expressions and digests.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::{crypto, string};
use datafusion::logical_expr::{Expr, Like, cast, lit};
use datafusion_spark::function::hash;

use super::{Call, Function, MANY, function};
use crate::error::{mistake, refusal};
use crate::kernels::regex::JavaRegex;
use crate::time::Zone;
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("upper ucase", 1..=1, |c| c.kernel("upper", &[Text], Text)),
    function("lower lcase", 1..=1, |c| c.kernel("lower", &[Text], Text)),
    function("initcap reverse", 1..=1, |c| c.own_kernel(&[Text], Text)),
    function("length len char_length character_length", 1..=1, |c| match c.ty(0) {
        Binary => c.kernel("octet_length", &[Binary], Int),
        _ => c.kernel("length", &[Text], Int),
    }),
    function("octet_length", 1..=1, |c| Value::kernel("octet_length", [bytes(c)?], Int, c.zone)),
    function("substring substr", 2..=3, |c| {
        text_only(c.or_default(2, Value::int(i32::MAX)))?.kernel("substring", &[Text, Int, Int], Text)
    }),
    function("left", 2..=2, |c| {
        Value::kernel("substring", [text_only(c)?.arg(0, Text)?.expr, lit(1), c.arg(1, Int)?.expr], Text, c.zone)
    }),
    function("right", 2..=2, |c| c.own_kernel(&[Text, Int], Text)),
    function("trim ltrim rtrim", 1..=2, |c| {
        if let [cut, text] = c.args.as_slice() {
            let side = [("ltrim", "LEADING"), ("rtrim", "TRAILING")].into_iter().find(|(name, _)| *name == c.name);
            c.shown = Some(format!("TRIM({} {} FROM {})", side.map_or("BOTH", |(_, side)| side), cut.name, text.name));
            c.args.reverse();
        } else {
            c.show_as_written().or_default(1, Value::text(" "));
        }
        c.own_kernel(&[Text, Text], Text)
    }),
    function("btrim", 1..=2, |c| {
        c.show_as_written().or_default(1, Value::text(" ")).kernel("trim", &[Text, Text], Text)
    }),
    function("lpad rpad", 2..=3, |c| {
        text_only(c.or_default(2, Value::text(" ")))?.own_kernel(&[Text, Int, Text], Text)
    }),
    function("replace", 2..=3, |c| c.or_default(2, Value::text("")).own_kernel(&[Text, Text, Text], Text)),
    function("translate", 3..=3, |c| c.own_kernel(&[Text, Text, Text], Text)),
    function("repeat", 2..=2, |c| c.own_kernel(&[Text, Int], Text)),
    function("instr", 2..=2, |c| {
        Value::kernel("locate", [c.arg(1, Text)?.expr, c.arg(0, Text)?.expr, lit(1)], Int, c.zone)
    }),
    function("locate position", 2..=3, |c| {
        let start = c.or_default(2, Value::int(1)).arg(2, Int)?;
        let found = c.kernel("locate", &[Text, Text, Int], Int)?;
        super::conditional::case(vec![(start.expr.is_null(), Value::int(0))], found, c.zone)
    }),
    function("contains startswith endswith", 2..=2, |c| text_only(c)?.own_kernel(&[Text, Text], Boolean)),
    function("split_part substring_index", 3..=3, |c| c.own_kernel(&[Text, Text, Int], Text)),
    function("ascii", 1..=1, |c| c.own_kernel(&[Text], Int)),
    function("chr char", 1..=1, |c| c.kernel("chr", &[Long], Text)),
    function("levenshtein", 2..=2, |c| c.own_kernel(&[Text, Text], Int)),
    function("concat", 1..=MANY, |c| text_only(c)?.own_kernel(&vec![Text; c.args.len()], Text)),
    function("concat_ws", 1..=MANY, |c| c.own_kernel(&vec![Text; c.args.len()], Text)),
    function("rlike regexp regexp_like", 2..=2, |c| with_regex(c.show_upper(), "rlike", &[Text, Text], Boolean)),
    function("regexp_extract", 2..=3, |c| {
        with_regex(c.or_default(2, Value::int(1)), "regexp_extract", &[Text, Text, Int], Text)
    }),
    function("regexp_replace", 3..=3, |c| {
        with_regex(c.or_default(3, Value::int(1)), "regexp_replace", &[Text, Text, Text], Text)
    }),
    function("md5", 1..=1, |c| Ok(digest(crypto::md5().call(vec![digest_input(c)?])))),
    function("sha1 sha", 1..=1, |c| Ok(digest(hash::sha1().call(vec![digest_input(c)?])))),
    function("sha2", 2..=2, |c| match c.constant_int(1)? {
        bits @ (0 | 224 | 256 | 384 | 512) => Ok(digest(hash::sha2().call(vec![digest_input(c)?, lit(bits)]))),
        bits => Err(refusal(format!("`sha2` with {bits} bits"))),
    }),
    function("crc32", 1..=1, |c| Ok(Value::new(hash::crc32().call(vec![digest_input(c)?]), Long))),
    function("hash", 1..=MANY, |c| Value::kernel("hash", hashed(c)?, Int, c.zone)),
    function("xxhash64", 1..=MANY, |c| Ok(Value::new(hash::xxhash64().call(hashed(c)?), Long))),
    function("uuid", 0..=0, |c| {
        Value::kernel("call_site", [digest(string::uuid().call(vec![])).expr, lit(c.site)], Text, c.zone)
    }),
];

/// Spark has a second form of some functions, on bytes.
fn text_only(call: &Call) -> Result<&Call> {
    match call.args.iter().any(|arg| arg.ty == Binary) {
        true => Err(refusal(format!("`{}` of BINARY", call.name))),
        false => Ok(call),
    }
}

fn hashed(call: &Call) -> Result<Vec<Expr>> {
    let is_refused =
        |ty| matches!(ty, Nested | Interval(_)) || (call.name == "xxhash64" && matches!(ty, Decimal(19.., _)));
    match call.args.iter().find(|arg| is_refused(arg.ty)) {
        Some(arg) => Err(refusal(format!("`{}` of {}", call.name, arg.ty))),
        None => call.args.iter().map(Value::key).collect(),
    }
}

fn bytes(call: &Call) -> Result<Expr> {
    Ok(call.arg(0, if call.ty(0) == Binary { Binary } else { Text })?.cast(Binary, call.zone)?.expr)
}

fn digest_input(call: &Call) -> Result<Expr> {
    Ok(call.arg(0, Binary)?.expr)
}

fn digest(expr: Expr) -> Value {
    Value::new(cast(expr, DataType::Utf8View), Text)
}

/// Checks the pattern, which is the second argument, before any row is read.
pub(super) fn check_regex(call: &Call) -> Result<()> {
    JavaRegex::new(&call.constant_text(1)?).map(drop)
}

fn with_regex(call: &Call, kernel: &str, types: &[Type], returns: Type) -> Result<Value> {
    check_regex(call)?;
    call.kernel(kernel, types, returns)
}

pub fn like(text: Value, pattern: Value, escape: &str, ignores_case: bool, zone: Zone) -> Result<Expr> {
    if escape.chars().count() != 1 {
        return Err(mistake(format!("the escape of LIKE must be one character, not '{escape}'")));
    }
    // Spark compares in lower case, which is not quite Arrow's case folding.
    let prepare = |value: Value| match value.cast(Text, zone)? {
        value if ignores_case => Value::kernel("lower", [value.expr], Text, zone),
        value => Ok(value),
    };
    let pattern = Value::kernel("like_pattern", [prepare(pattern)?.expr, Value::text(escape).expr], Text, zone)?;
    Ok(Expr::Like(Like::new(false, Box::new(prepare(text)?.expr), Box::new(pattern.expr), None, false)))
}
