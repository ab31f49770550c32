//! Any YAML document as a tree, in which each value knows the line that it was written on.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Located;

/// A YAML value, with its aliases expanded.
#[derive(Debug, Clone)]
pub enum Tree {
    /// A null, a boolean, a number or a string.
    Scalar(Value),
    List(Vec<Child>),
    Mapping(Vec<Child>),
}

/// An item of a list, or an entry of a mapping.
#[derive(Debug, Clone)]
pub struct Child {
    /// `None` in a list.
    pub key: Option<String>,
    /// The line of the key, or of a list's item.
    pub line: u64,
    pub value: Tree,
}

impl Tree {
    /// Returns the items of a list, or the entries of a mapping.
    pub fn children(&self) -> &[Child] {
        match self {
            Self::Scalar(_) => &[],
            Self::List(children) | Self::Mapping(children) => children,
        }
    }

    /// Returns true for a value that was left blank, or written as `null`.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Value::Null))
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Tree, E> {
        Ok(Tree::Scalar(Value::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Tree, E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Tree, E> {
        // As text, since JSON has no infinity.
        self.visit_str(&value.to_string())
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        let mut items = Vec::new();
        while let Some(Located { value, line }) = list.next_element()? {
            items.push(Child {
                key: None,
                line,
                value,
            });
        }
        Ok(Tree::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Located<String>, Tree>()? {
            entries.push(Child {
                key: Some(key.value),
                line: key.line,
                value,
            });
        }
        Ok(Tree::Mapping(entries))
    }
}
