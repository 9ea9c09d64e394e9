//! JSON of the same structure as the pickle.

use std::fmt;
use std::io::{BufReader, Read};

use python_json_read_adapter::JsonCompatRead;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;

use super::MAX_DEPTH;
use super::document::{Document, Value};
use crate::error::Problem;

/// JSON spells out a stack frame each time that it occurs, so dicts of a frame's size are stored once.
const FRAME_FIELDS: usize = 3;

pub(super) fn parse(source: impl Read, document: &mut Document) -> Result<Value, Problem> {
    let mut builder = Builder { document, keys: Vec::new(), values: Vec::new(), depth: 0, problem: None };
    // Python writes `NaN` and `Infinity`, which are not JSON. They are read as zero.
    let mut parser = serde_json::Deserializer::from_reader(BufReader::new(JsonCompatRead::wrap(source)));
    let parsed = (&mut builder).deserialize(&mut parser).and_then(|root| parser.end().map(|()| root));
    parsed.map_err(|error| match (builder.problem, error.classify()) {
        (Some(problem), _) => problem,
        (None, Category::Eof) => Problem::CutOff,
        (None, Category::Io) => std::io::Error::from(error).into(),
        (None, _) => Problem::Damaged(format!("it starts like JSON but is not valid: {error}")),
    })
}

struct Builder<'a> {
    document: &'a mut Document,
    /// The entries of all containers that are still open.
    keys: Vec<Value>,
    values: Vec<Value>,
    depth: usize,
    /// serde's errors carry only text, so the real one waits here.
    problem: Option<Problem>,
}

impl Builder<'_> {
    fn fail<E: de::Error>(&mut self, problem: Problem) -> E {
        E::custom(self.problem.insert(problem))
    }

    fn open<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(self.fail(Problem::TooDeep(MAX_DEPTH))) } else { Ok(()) }
    }

    fn push<E: de::Error>(&mut self, value: Value) -> Result<(), E> {
        self.values.push(value);
        self.document.check_memory(self.keys.len() + self.values.len()).map_err(|problem| self.fail(problem))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::NOTHING)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::integer(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::integer(number as i64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(self.document.add_text(text.as_bytes()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        self.open()?;
        let start = self.values.len();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.push(item)?;
        }
        let list = self.document.add_list(&self.values[start..]);
        self.values.truncate(start);
        self.depth -= 1;
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        self.open()?;
        let (first_key, first_value) = (self.keys.len(), self.values.len());
        while let Some(key) = entries.next_key_seed(&mut *self)? {
            self.keys.push(key);
            let value = entries.next_value_seed(&mut *self)?;
            self.push(value)?;
        }
        let (keys, values) = (&self.keys[first_key..], &self.values[first_value..]);
        let dict = if keys.len() <= FRAME_FIELDS {
            self.document.add_shared_dict(keys, values)
        } else {
            let dict = self.document.add_dict();
            self.document.extend_dict(dict, keys, values).map_err(|problem| self.fail(problem))?;
            dict
        };
        self.keys.truncate(first_key);
        self.values.truncate(first_value);
        self.depth -= 1;
        Ok(dict)
    }
}
