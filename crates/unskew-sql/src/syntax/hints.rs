//! The text of a `/*+ ... */` comment as a list of calls.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::dialect::Spark;
use super::{MAX_NESTING, tokenize};

/// Whether `space` is a hint. As in Spark, hints stand right after SELECT.
pub(super) fn is_hint(space: &Whitespace, before: &[TokenWithSpan]) -> bool {
    let follows_select = match before.last().map(|last| &last.token) {
        Some(Token::Word(word)) => word.keyword == Keyword::SELECT,
        last => matches!(last, Some(Token::Whitespace(_))),
    };
    follows_select && matches!(space, Whitespace::MultiLineComment(text) if text.starts_with('+'))
}

/// Each hint's name in upper case, and its arguments. Commas between hints are optional.
pub fn parse_hints(text: &str) -> Option<Vec<(String, Vec<Expr>)>> {
    let mut parser =
        Parser::new(&Spark).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokenize(text).ok()?);
    let mut hints = Vec::new();
    while parser.peek_token_ref().token != Token::EOF {
        let name = parser.parse_identifier().ok()?.value.to_uppercase();
        let mut args = Vec::new();
        if parser.consume_token(&Token::LParen) {
            args = parser.parse_comma_separated0(Parser::parse_expr, Token::RParen).ok()?;
            parser.expect_token(&Token::RParen).ok()?;
        }
        hints.push((name, args));
        let _ = parser.consume_token(&Token::Comma);
    }
    Some(hints)
}
