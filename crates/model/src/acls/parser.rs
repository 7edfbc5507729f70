//! Reads OVN's match language.

use super::fields::{Relation, compare, predicate};
use super::match_expr::{MatchExpr, RowName};
use super::tokens::{Token, tokens};

/// OVN has the same limit.
const MAX_DEPTH: usize = 100;

type Parsed = Result<MatchExpr<RowName>, String>;

/// What cannot be read becomes `MatchExpr::Unknown`, so this never fails.
pub fn parse_match(text: &str) -> MatchExpr<RowName> {
    let parse = || {
        let tokens = tokens(text)?;
        let mut parser = Parser { rest: &tokens, depth: 0 };
        let condition = parser.expression(false)?;
        if parser.rest.is_empty() { Ok(condition) } else { Err(parser.surprise()) }
    };
    parse().unwrap_or_else(MatchExpr::Unknown)
}

/// A negation is handed down to the single tests, as OVN does. So `!(tcp.dst == 80)` still asks for TCP.
struct Parser<'a> {
    rest: &'a [Token<'a>],
    depth: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self, symbol: &str) -> bool {
        let is_next = matches!(self.rest.first(), Some(Token::Symbol(next)) if *next == symbol);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn take_one_of(&mut self, symbols: &[&'static str]) -> Option<&'static str> {
        symbols.iter().copied().find(|symbol| self.take(symbol))
    }

    fn take_operator(&mut self) -> Option<&'static str> {
        self.take_one_of(&["==", "!=", "<", "<=", ">", ">="])
    }

    fn surprise(&self) -> String {
        self.rest.first().map_or("it ends too soon".to_owned(), |it| format!("{:.40?} is out of place", it.to_string()))
    }

    fn expression(&mut self, is_negated: bool) -> Parsed {
        let (mut terms, mut joint) = (vec![self.term(is_negated)?], None);
        while let Some(next) = self.take_one_of(&["&&", "||"]) {
            if *joint.get_or_insert(next) != next {
                return Err("it mixes && and || without parentheses, which OVN refuses".to_owned());
            }
            terms.push(self.term(is_negated)?);
        }
        Ok(if (joint == Some("&&")) != is_negated { MatchExpr::all(terms) } else { MatchExpr::any(terms) })
    }

    fn term(&mut self, is_negated: bool) -> Parsed {
        let has_not = self.take("!");
        let is_negated = is_negated != has_not;
        if self.take("(") {
            self.depth += 1;
            if self.depth > MAX_DEPTH {
                return Err("it has too many levels of parentheses".to_owned());
            }
            let inside = self.expression(is_negated)?;
            self.depth -= 1;
            return if self.take(")") { Ok(inside) } else { Err(self.surprise()) };
        }
        let left = self.values()?;
        let Some(operator) = self.take_operator() else {
            return match left[..] {
                [Token::Word(word)] => predicate(word, is_negated),
                _ => Err(self.surprise()),
            };
        };
        if has_not {
            return Err("a comparison after ! has no parentheses, which OVN refuses".to_owned());
        }
        let right = self.values()?;
        match (field_in(&left), field_in(&right)) {
            (Some(field), None) => compare(field, &[Relation { operator, values: right }], is_negated),
            (None, Some(field)) => {
                let mut relations = vec![Relation { operator: mirrored(operator), values: left }];
                if let Some(second) = self.take_operator() {
                    if !(second[..1] == operator[..1] && second.starts_with(['<', '>'])) {
                        return Err(format!("{operator} and {second} make no range"));
                    }
                    relations.push(Relation { operator: second, values: self.values()? });
                }
                compare(field, &relations, is_negated)
            }
            _ => Err("a comparison needs one field and one value".to_owned()),
        }
    }

    /// One word or quoted name, or several in braces.
    fn values(&mut self) -> Result<Vec<Token<'a>>, String> {
        if !self.take("{") {
            return Ok(vec![self.value()?]);
        }
        let mut values = Vec::new();
        while values.is_empty() || !self.take("}") {
            let value = self.value()?;
            if field_in(&[value]).is_some() {
                return Err(format!("the field {value:.40} is out of place"));
            }
            values.push(value);
            self.take(",");
        }
        Ok(values)
    }

    fn value(&mut self) -> Result<Token<'a>, String> {
        match self.rest {
            [value @ (Token::Word(_) | Token::Quoted(_)), rest @ ..] => {
                self.rest = rest;
                Ok(*value)
            }
            _ => Err(self.surprise()),
        }
    }
}

/// An IPv6 or Ethernet address can start with a letter too, but it has a colon.
fn field_in<'a>(values: &[Token<'a>]) -> Option<&'a str> {
    match values {
        [Token::Word(word)] if word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains(':') => Some(word),
        _ => None,
    }
}

/// The operator that says the same with its two sides exchanged.
fn mirrored(operator: &'static str) -> &'static str {
    match operator {
        "<" => ">",
        "<=" => ">=",
        ">" => "<",
        ">=" => "<=",
        symmetric => symmetric,
    }
}
