//! The syntax of ARM's template expressions, and those of its functions that need no deployment around them.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use crate::common::{items, text};

#[derive(Debug)]
pub enum Expression {
    Literal(Value),
    Call(String, Vec<Expression>),
    Member(Box<Expression>, Box<Expression>),
}

/// `None` if the string stands for itself.
pub fn parse(string: &str) -> Option<Expression> {
    let mut rest = string.strip_prefix('[')?.strip_suffix(']')?;
    let expression = next(&mut rest);
    assert_eq!(rest, "", "{string}");
    Some(expression)
}

fn eat(rest: &mut &str, token: &str) -> bool {
    rest.trim_start().strip_prefix(token).inspect(|after| *rest = after).is_some()
}

fn word(rest: &mut &str) -> String {
    let all = rest.trim_start();
    let (word, after) =
        all.split_at(all.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(all.len()));
    *rest = after;
    word.to_owned()
}

fn next(rest: &mut &str) -> Expression {
    if eat(rest, "'") {
        let (string, after) = rest.split_once('\'').unwrap();
        *rest = after;
        return Expression::Literal(json!(string));
    }
    let name = word(rest);
    if !eat(rest, "(") {
        return Expression::Literal(json!(name.parse::<u64>().unwrap_or_else(|_| panic!("at {name}{rest}"))));
    }
    let mut arguments = Vec::new();
    while !eat(rest, ")") {
        arguments.push(next(rest));
        eat(rest, ",");
    }
    let mut expression = Expression::Call(name, arguments);
    loop {
        let key = if eat(rest, ".") {
            Expression::Literal(json!(word(rest)))
        } else if eat(rest, "[") {
            let key = next(rest);
            assert!(eat(rest, "]"));
            key
        } else {
            return expression;
        };
        expression = Expression::Member(Box::new(expression), Box::new(key));
    }
}

pub fn member<'a>(value: &'a Value, key: &Value) -> Option<&'a Value> {
    match key.as_u64() {
        Some(index) => value.get(usize::try_from(index).unwrap()),
        None => value.get(text(key)),
    }
}

fn shown(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn call(function: &str, arguments: &[Value]) -> Value {
    let hash = || {
        let mut hasher = DefaultHasher::new();
        json!(arguments).to_string().hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    match (function, arguments) {
        ("true" | "false", []) => json!(function == "true"),
        ("not", [value]) => json!(value == false),
        ("equals", [a, b]) => json!(a == b),
        ("greater", [a, b]) => json!(a.as_u64().unwrap() > b.as_u64().unwrap()),
        ("lessOrEquals", [a, b]) => json!(a.as_u64().unwrap() <= b.as_u64().unwrap()),
        ("empty", [value]) => json!(text(value).is_empty()),
        ("coalesce", _) => arguments.iter().find(|value| !value.is_null()).cloned().unwrap_or_default(),
        ("tryGet", [value, key]) => json!(member(value, key)),
        ("length", [list]) => json!(items(list).len()),
        ("contains", [Value::Array(list), item]) => json!(list.contains(item)),
        ("last", [list]) => json!(items(list).last()),
        ("createArray", _) => json!(arguments),
        ("createObject", _) => arguments.chunks(2).map(|pair| (text(&pair[0]), pair[1].clone())).collect(),
        ("concat", _) => arguments.iter().flat_map(items).cloned().collect(),
        ("union", [Value::Object(a), Value::Object(b)]) => a.clone().into_iter().chain(b.clone()).collect(),
        ("union", [Value::Array(a), Value::Array(b)]) => {
            a.iter().chain(b.iter().filter(|item| !a.contains(item))).cloned().collect()
        }
        ("items", [Value::Object(object)]) => {
            object.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect()
        }
        ("split", [whole, separator]) => text(whole).split(text(separator)).collect(),
        ("join", [list, separator]) => {
            json!(items(list).iter().map(shown).collect::<Vec<_>>().join(text(separator)))
        }
        ("format", [pattern, values @ ..]) => {
            json!(values.iter().enumerate().fold(shown(pattern), |done, (at, value)| {
                done.replace(&format!("{{{at}}}"), &shown(value))
            }))
        }
        // Not Azure's hashes, but as stable, and as long where that matters.
        ("uniqueString", _) => json!(hash()[..13]),
        ("guid", _) => json!(hash()),
        _ => panic!("{function}{arguments:?} is not modelled"),
    }
}
