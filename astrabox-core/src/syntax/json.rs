//! JSON with comments and trailing commas, as a tree.

use jsonc_parser::tokens::Token;
use jsonc_parser::{Scanner, ScannerOptions};

use super::{Kind, Member, Node, Style, SyntaxError};
use crate::limits;

/// Parses the text, but builds the members of its root only where `wanted` says so. Each other
/// one is checked and kept as its source text, which makes a file of many megabytes cheap to edit.
pub(crate) fn parse_members(
    text: &str,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<Option<Node>, SyntaxError> {
    let options = ScannerOptions {
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let mut parser = Parser { text, scanner: Scanner::new(text, &options), wanted };
    let Some(first) = parser.next()? else { return Ok(None) };
    let root = parser.value(Some(first), 0, true)?;
    match parser.next()? {
        None => Ok(Some(root)),
        Some(_) => Err(parser.expected("the end of the text")),
    }
}

struct Parser<'a> {
    text: &'a str,
    scanner: Scanner<'a>,
    wanted: &'a dyn Fn(&str) -> bool,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<Option<Token<'a>>, SyntaxError> {
        loop {
            match self.scanner.scan() {
                Ok(Some(Token::CommentLine(_) | Token::CommentBlock(_))) => {}
                Ok(token) => return Ok(token),
                Err(error) => return Err(self.explain(&error)),
            }
        }
    }

    fn explain(&self, error: &jsonc_parser::errors::ParseError) -> SyntaxError {
        let at = error.range().start;
        match self.text.get(at..).and_then(|rest| rest.chars().next()) {
            Some('“' | '”' | '‘' | '’') => {
                SyntaxError::new("a curly quote; JSON needs `\"`", at)
            }
            _ => SyntaxError::new(error.kind().to_string().to_lowercase(), at),
        }
    }

    fn expected(&self, what: &str) -> SyntaxError {
        SyntaxError::new(format!("expected {what}"), self.scanner.token_start())
    }

    fn value(
        &mut self,
        token: Option<Token<'a>>,
        depth: usize,
        build: bool,
    ) -> Result<Node, SyntaxError> {
        let start = self.scanner.token_start();
        if depth > limits::NESTING {
            return Err(SyntaxError::too_deep(start));
        }
        let kind = match token {
            Some(Token::OpenBrace) => Kind::Map(self.members(depth, build)?, Style::Flow),
            Some(Token::OpenBracket) => Kind::List(self.items(depth, build)?, Style::Flow),
            Some(Token::String(_) | Token::Number(_)) if !build => Kind::Null,
            Some(Token::String(text)) => Kind::Text(text.into_owned()),
            Some(Token::Number(text)) => Kind::Number(text.to_owned()),
            Some(Token::Boolean(value)) => Kind::Bool(value),
            Some(Token::Null) => Kind::Null,
            _ => return Err(self.expected("a value")),
        };
        Ok(Node { kind, span: start..self.scanner.token_end() })
    }

    fn members(&mut self, depth: usize, build: bool) -> Result<Vec<Member>, SyntaxError> {
        let mut members = Vec::new();
        loop {
            let key = match self.next()? {
                Some(Token::CloseBrace) => return Ok(members),
                Some(Token::String(key)) => key,
                _ => return Err(self.expected("a key in double quotes, or `}`")),
            };
            let at = self.scanner.token_start();
            if self.next()? != Some(Token::Colon) {
                return Err(self.expected("`:`"));
            }
            let skipped = depth == 0 && !(self.wanted)(&key);
            let first = self.next()?;
            let mut value = self.value(first, depth + 1, build && !skipped)?;
            if skipped {
                value.kind = Kind::Text(self.text[value.span.clone()].to_owned());
            }
            if build {
                members.push(Member { key: key.into_owned(), at, value });
            }
            match self.next()? {
                Some(Token::Comma) => {}
                Some(Token::CloseBrace) => return Ok(members),
                _ => return Err(self.expected("`,` or `}`")),
            }
        }
    }

    fn items(&mut self, depth: usize, build: bool) -> Result<Vec<Node>, SyntaxError> {
        let mut items = Vec::new();
        loop {
            let item = match self.next()? {
                Some(Token::CloseBracket) => return Ok(items),
                first => self.value(first, depth + 1, build)?,
            };
            if build {
                items.push(item);
            }
            match self.next()? {
                Some(Token::Comma) => {}
                Some(Token::CloseBracket) => return Ok(items),
                _ => return Err(self.expected("`,` or `]`")),
            }
        }
    }
}
