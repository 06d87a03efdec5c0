//! From SQL text to a syntax tree: variables, Spark's literals, and syntax errors.

mod dialect;
mod hints;

use std::collections::BTreeMap;

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer, Whitespace, Word};

use crate::error::{at, mistake, refusal};
use dialect::Spark;
pub use hints::parse_hints;

/// How deep parentheses, calls and subqueries may nest.
const MAX_NESTING: usize = 100;
/// How deep an expression or a plan may be. Each operator of a chain such as `a + b + c` is a level.
pub const MAX_DEPTH: usize = 200;

pub fn too_deep() -> DataFusionError {
    let limits = format!("nest {MAX_NESTING} calls or parentheses, and chain {MAX_DEPTH} conditions or steps");
    mistake(format!("the query is too deep: it may {limits}"))
}

pub fn parse(sql: &str, vars: &BTreeMap<String, String>) -> Result<Box<ast::Query>> {
    let tokens = tokenize(&substitute(sql, vars))?;
    let is_keyword = |token: &TokenWithSpan, keywords: &[Keyword]| matches!(&token.token, Token::Word(word) if keywords.contains(&word.keyword));
    let first = tokens.first().ok_or_else(|| mistake("the query is empty"))?;
    if matches!(first.token, Token::Word(_)) && !is_keyword(first, &[Keyword::SELECT, Keyword::WITH, Keyword::VALUES]) {
        let message = format!("only queries are supported: expected SELECT, WITH or VALUES, found {}", first.token);
        return Err(at(mistake(message), first.span));
    }
    // The parser builds a chain of these in a loop, so its own limit does not see them.
    let set_operators = [Keyword::UNION, Keyword::EXCEPT, Keyword::INTERSECT, Keyword::MINUS];
    if tokens.iter().filter(|token| is_keyword(token, &set_operators)).count() > MAX_DEPTH {
        return Err(too_deep());
    }
    let last = tokens.last().unwrap_or(first).span;
    let mut parser = Parser::new(&Spark).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens.clone());
    let query = parser.parse_query().map_err(|error| syntax_error(error, &tokens, last))?;
    let mut has_ended = false;
    while parser.consume_token(&Token::SemiColon) {
        has_ended = true;
    }
    match parser.next_token() {
        end if end.token == Token::EOF => Ok(query),
        extra if has_ended => Err(at(refusal("more than one statement"), extra.span)),
        extra => Err(at(mistake(format!("syntax error: expected the end of the query, found {extra}")), extra.span)),
    }
}

/// sqlparser gives an error's place only in its text.
fn syntax_error(error: ParserError, tokens: &[TokenWithSpan], last: Span) -> DataFusionError {
    let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else { return too_deep() };
    let (message, place) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
    let place = format!(" at Line: {place}");
    let span = tokens.iter().find(|token| token.span.start.to_string() == place).map_or(last, |token| token.span);
    let message = message.replacen("Expected:", "expected", 1).replacen("found: EOF", "found the end of the query", 1);
    at(mistake(format!("syntax error: {}", message.replacen("found:", "found", 1))), span)
}

/// An unknown variable stays, because it may be in a comment.
fn substitute(sql: &str, vars: &BTreeMap<String, String>) -> String {
    let mut pieces = sql.split("${");
    let mut out = pieces.next().unwrap_or_default().to_string();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some([vars.get(name)?.as_str(), rest])) {
            Some(replaced) => out.extend(replaced),
            None => out.extend(["${", piece]),
        }
    }
    out
}

/// Spark's tokens, without white space and without comments other than hints.
fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let raw = Tokenizer::new(&Spark, sql).with_unescape(false).tokenize_with_location().map_err(|error| {
        let end = Location::new(error.location.line, error.location.column + 1);
        at(mistake(format!("syntax error: {}", error.message.to_lowercase())), Span::new(error.location, end))
    })?;
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for (index, TokenWithSpan { token, span }) in raw.iter().enumerate() {
        if let Some(name) = variable_at(&raw[index..]) {
            return Err(at(
                mistake(format!("the variable ${{{name}}} has no value; give one with --var {name}=VALUE")),
                *span,
            ));
        }
        // Spark ends a comment there, and sqlparser does not.
        if let Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) = token
            && comment.trim_end().contains('\r')
        {
            return Err(at(
                mistake("a comment runs on after a bare carriage return; end lines with LF or CRLF"),
                *span,
            ));
        }
        let touching = tokens.last().filter(|last| last.span.end == span.start).map(|last| &last.token);
        let (mut token, mut joins_last) = match (touching, token) {
            (_, Token::Whitespace(space)) if !hints::is_hint(space, &tokens) => continue,
            (Some(Token::Word(word)), Token::SingleQuotedString(text) | Token::DoubleQuotedString(text))
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("r") =>
            {
                (Token::SingleQuotedString(text.clone()), true)
            }
            (_, Token::SingleQuotedString(text)) => (Token::SingleQuotedString(unescape(text, '\'')), false),
            (_, Token::DoubleQuotedString(text)) => (Token::SingleQuotedString(unescape(text, '"')), false),
            (Some(Token::Number(digits, _)), Token::Word(suffix)) if suffix.quote_style.is_none() => {
                (Token::Number(format!("{digits}{}", suffix.value), false), true)
            }
            (_, Token::Number(digits, true)) => (Token::Number(format!("{digits}L"), false), false),
            (_, Token::Word(word)) if word.quote_style.is_some() => {
                (Token::make_word(&word.value.replace("``", "`"), word.quote_style), false)
            }
            (_, Token::Word(word)) if dialect::FOREIGN_KEYWORDS.contains(&word.keyword) => {
                (Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() }), false)
            }
            _ => (token.clone(), false),
        };
        let mut span = *span;
        loop {
            if joins_last && let Some(last) = tokens.pop() {
                span = last.span.union(&span);
            }
            // Strings that follow each other are one string.
            let (Some(Token::SingleQuotedString(start)), Token::SingleQuotedString(end)) =
                (tokens.last().map(|last| &last.token), &token)
            else {
                break;
            };
            (token, joins_last) = (Token::SingleQuotedString(format!("{start}{end}")), true);
        }
        tokens.push(TokenWithSpan { token, span });
    }
    Ok(tokens)
}

/// The name of a `${variable}` in or at the first token.
fn variable_at(tokens: &[TokenWithSpan]) -> Option<String> {
    let text = match &tokens[0].token {
        Token::Placeholder(_) => tokens.iter().take(8).map(ToString::to_string).collect(),
        Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text.clone(),
        Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
        _ => return None,
    };
    Some(text.split_once("${")?.1.split_once('}')?.0.to_string())
}

fn unescape(text: &str, quote: char) -> String {
    let mut units: Vec<u16> = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let code = |skip: usize, digits: usize, radix: u32| {
            let number = rest.get(skip..skip + digits).filter(|number| number.chars().all(|c| c.is_digit(radix)))?;
            Some((u32::from_str_radix(number, radix).ok()?, skip + digits))
        };
        let (code, length) = match (c, rest.chars().next()) {
            ('\\', Some('u')) if let Some(found) = code(1, 4, 16) => found,
            ('\\', Some('U')) if let Some(found) = code(1, 8, 16) => found,
            ('\\', Some('0' | '1')) if let Some(found) = code(0, 3, 8) => found,
            ('\\', Some('0')) => (0, 1),
            ('\\', Some('b')) => (8, 1),
            ('\\', Some('t')) => (9, 1),
            ('\\', Some('n')) => (10, 1),
            ('\\', Some('r')) => (13, 1),
            ('\\', Some('Z')) => (26, 1),
            // These keep their backslash, for LIKE.
            ('\\', Some('%' | '_')) => (c.into(), 0),
            ('\\', Some(next)) => (next.into(), next.len_utf8()),
            _ => (c.into(), usize::from(c == quote)),
        };
        // Two \u escapes may be the halves of one character.
        match char::from_u32(code) {
            Some(c) => units.extend(c.encode_utf16(&mut [0; 2]).iter()),
            None => units.push(code as u16),
        }
        chars = rest.get(length..).unwrap_or_default().chars();
    }
    String::from_utf16_lossy(&units)
}
