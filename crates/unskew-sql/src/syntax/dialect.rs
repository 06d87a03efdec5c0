//! Spark's grammar, where sqlparser's own Spark dialect departs from it.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DateTimeField, Expr, ExtractSyntax, Ident, UnaryOperator, Value, Visit, Visitor,
};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::MAX_DEPTH;
use crate::time::interval::Unit;

/// Words that sqlparser reserves for other dialects. In a Spark query they are plain names.
pub const FOREIGN_KEYWORDS: [Keyword; 15] = {
    use Keyword::*;
    [
        ANALYZE, ASOF, CONNECT, EXCLUDE, EXPLAIN, FORMAT, GLOBAL, OPEN, OUTPUT, PREWHERE, RETURNING, SAMPLE, SETTINGS,
        START, TOP,
    ]
};

type Parsed = Result<Expr, ParserError>;
type Infix = fn(Box<Expr>, Box<Expr>) -> Expr;

#[derive(Debug)]
pub struct Spark;

macro_rules! enable {
    ($($feature:ident),*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Spark {
    enable!(
        supports_string_literal_backslash_escape,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_lambda_functions,
        supports_select_wildcard_except,
        supports_nested_comments,
        supports_comment_optimizer_hint,
        supports_values_as_table_factor,
        supports_parens_around_table_factor,
        supports_cross_join_constraint,
        supports_window_clause_named_window_reference,
        supports_bang_not_operator,
        supports_cte_without_as,
        supports_order_by_all
    );

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_ascii_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_ascii_alphanumeric() || c == '_'
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        // Otherwise a mistake inside one of these is reported as an unknown function or column.
        matches!(keyword, Keyword::CASE | Keyword::CAST | Keyword::TRY_CAST | Keyword::EXISTS | Keyword::NOT)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat).then(|| Ok(self.prec_value(Precedence::PlusMinus)))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        let [first, second] = parser.peek_tokens_ref();
        let word = match &first.token {
            Token::Tilde => {
                parser.next_token();
                let operand = parser.parse_subexpr(self.prec_value(Precedence::MulDivModOp));
                return Some(operand.map(|expr| Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr: Box::new(expr) }));
            }
            Token::Word(word) if word.quote_style.is_none() => Ident::with_span(first.span, &word.value),
            _ => return None,
        };
        match (word.value.to_uppercase().as_str(), &second.token) {
            ("DATE" | "TIMESTAMP" | "TIMESTAMP_NTZ" | "TIMESTAMP_LTZ", Token::SingleQuotedString(_)) => {
                parser.next_token();
                Some(
                    parser
                        .parse_value()
                        .map(|value| Expr::Prefixed { prefix: word, value: Box::new(Expr::Value(value)) }),
                )
            }
            ("INTERVAL", Token::SingleQuotedString(_) | Token::Number(..) | Token::Minus | Token::Plus) => {
                Some(Ok(parse_interval(parser, word)))
            }
            ("EXTRACT", Token::LParen) => Some(parse_extract(parser)),
            ("CEIL" | "FLOOR" | "ARRAY" | "DATE" | "TIMESTAMP", Token::LParen) => {
                parser.next_token();
                Some(parser.parse_function(vec![word].into()))
            }
            // Without this, the missing item of `SELECT a, FROM t` is a column named FROM.
            ("FROM" | "WHERE" | "SELECT", _) => Some(parser.expected("an expression", first.clone())),
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        if left.visit(&mut Depth(0)).is_break() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        let comparison = self.prec_value(Precedence::Eq);
        let (precedence, build): (u8, Infix) = if parser.parse_keyword(Keyword::DIV) {
            (precedence, |left, right| Expr::BinaryOp { left, op: BinaryOperator::MyIntegerDivide, right })
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            (comparison, Expr::IsDistinctFrom)
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            (comparison, Expr::IsNotDistinctFrom)
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| build(Box::new(left.clone()), Box::new(right))))
    }
}

/// Keeps the field as it was written, because it becomes part of the column's name.
fn parse_extract(parser: &mut Parser) -> Parsed {
    parser.next_token();
    parser.expect_token(&Token::LParen)?;
    let field = DateTimeField::Custom(Ident { quote_style: None, ..parser.parse_identifier()? });
    parser.expect_keyword(Keyword::FROM)?;
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Extract { field, syntax: ExtractSyntax::From, expr })
}

/// Keeps the counts and units after INTERVAL as one text, since sqlparser's node holds only one count.
fn parse_interval(parser: &mut Parser, keyword: Ident) -> Expr {
    let is_unit = |token: &Token| matches!(token, Token::Word(word) if Unit::parse(&word.value).is_some());
    let is_count = |token: &Token| matches!(token, Token::Number(..) | Token::SingleQuotedString(_));
    let mut span = parser.next_token().span;
    let mut words: Vec<String> = Vec::new();
    loop {
        let length = match parser.peek_tokens() {
            [Token::Minus | Token::Plus, count, unit] if is_count(&count) && is_unit(&unit) => 3,
            [count, unit, _] if is_count(&count) && is_unit(&unit) => 2,
            [Token::Word(word), unit, _] if word.keyword == Keyword::TO && is_unit(&unit) => 2,
            _ if words.is_empty() => 1,
            _ => break,
        };
        for token in (0..length).map(|_| parser.next_token()) {
            span = span.union(&token.span);
            words.push(token.to_string());
        }
    }
    Expr::Prefixed {
        prefix: keyword,
        value: Box::new(Expr::Value(Value::Placeholder(words.join(" ")).with_span(span))),
    }
}

struct Depth(usize);

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}
