//! The records of an extended header, and the attributes that they hold.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use croft_stream::{Attributes, Time};
use percent_encoding::percent_decode;

use crate::acl;

const XATTR_PREFIX: &[u8] = b"SCHILY.xattr.";
/// Starts the keyword of an attribute in base64, which is all that an older bsdtar writes.
const BSD_XATTR_PREFIX: &[u8] = b"LIBARCHIVE.xattr.";
const MALFORMED: &str = "its extended header is malformed";
const NANOSECONDS: i128 = 1_000_000_000;

/// Keywords and their values, in order. A keyword can repeat.
#[derive(Clone, Default)]
pub struct Records(pub Vec<(Vec<u8>, Vec<u8>)>);

impl Records {
    pub fn add(&mut self, keyword: &str, value: impl Into<Vec<u8>>) {
        self.0.push((keyword.into(), value.into()));
    }

    /// Returns the last value of a keyword. An empty one means that there is none.
    pub fn get(&self, keyword: &str) -> Option<&[u8]> {
        let (_, value) = self.0.iter().rfind(|(key, _)| key == keyword.as_bytes())?;
        Some(&value[..]).filter(|value| !value.is_empty())
    }

    pub fn number(&self, keyword: &str) -> Result<Option<u64>> {
        self.get(keyword).map(parse_number).transpose()
    }

    /// Each record is `LENGTH KEYWORD=VALUE` and a newline, and its length counts all of it.
    pub fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        for (keyword, value) in &self.0 {
            let rest = keyword.len() + value.len() + " =\n".len();
            let mut length = rest;
            while length != rest + length.to_string().len() {
                length = rest + length.to_string().len();
            }
            encoded.extend(format!("{length} ").as_bytes());
            encoded.extend([keyword, &b"="[..], value, b"\n"].concat());
        }
        encoded
    }

    /// Appends the records of one header. A value can hold any byte, a newline too.
    pub fn decode(&mut self, mut encoded: &[u8]) -> Result<()> {
        while !encoded.is_empty() {
            let (digits, _) = split_at_byte(encoded, b' ').context(MALFORMED)?;
            let length = parse_number(digits)?.try_into()?;
            let (record, rest) = encoded.split_at_checked(length).context(MALFORMED)?;
            let pair = record
                .get(digits.len() + 1..)
                .and_then(|pair| pair.strip_suffix(b"\n"));
            let (keyword, value) = pair
                .and_then(|pair| split_at_byte(pair, b'='))
                .context(MALFORMED)?;
            self.0.push((keyword.into(), value.into()));
            encoded = rest;
        }
        Ok(())
    }

    /// Adds what a plain header cannot hold of an entry's attributes.
    pub fn add_attributes(&mut self, attributes: &Attributes) {
        self.add("uid", attributes.uid.to_string());
        self.add("gid", attributes.gid.to_string());
        self.add("mtime", format_time(attributes.modified));
        self.add("atime", format_time(attributes.accessed));
        for (name, value) in &attributes.xattrs {
            self.0
                .push(([XATTR_PREFIX, &escape(name)].concat(), value.clone()));
        }
        for (keyword, name) in acl::KINDS {
            if let Some(text) = attributes
                .xattrs
                .get(name.as_bytes())
                .and_then(|value| acl::to_text(value))
            {
                self.add(keyword, text);
            }
        }
    }

    /// Overrides the attributes from a plain header. Returns the names of those that Linux lacks.
    pub fn apply_to(&self, attributes: &mut Attributes) -> Result<Vec<Vec<u8>>> {
        for (keyword, id) in [("uid", &mut attributes.uid), ("gid", &mut attributes.gid)] {
            if let Some(number) = self.number(keyword)? {
                *id = number
                    .try_into()
                    .ok()
                    .context("its owner is out of range")?;
            }
        }
        if let Some(time) = self.get("mtime") {
            attributes.modified = parse_time(time).context(MALFORMED)?;
        }
        attributes.accessed = match self.get("atime") {
            Some(time) => parse_time(time).context(MALFORMED)?,
            None => attributes.modified,
        };

        let mut xattrs = self.xattrs()?;
        for (keyword, name) in acl::KINDS {
            if let Some(text) = self
                .get(keyword)
                .filter(|_| !xattrs.contains_key(name.as_bytes()))
            {
                xattrs.insert(name.into(), acl::from_text(&String::from_utf8_lossy(text))?);
            }
        }
        // XFS shows root each access control list a second time, in its own format.
        xattrs.retain(|name, _| !name.starts_with(b"trusted.SGI_ACL_"));

        let foreign = xattrs.extract_if(.., |name, _| !is_of_linux(name));
        let mut left_out: Vec<_> = foreign.map(|(name, _)| name).collect();
        left_out.extend(self.get("SCHILY.acl.ace").map(|_| "NFSv4 ACL".into()));
        attributes.xattrs = xattrs;
        Ok(left_out)
    }

    fn xattrs(&self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut xattrs = BTreeMap::new();
        for (keyword, value) in &self.0 {
            if let Some(name) = keyword.strip_prefix(XATTR_PREFIX) {
                xattrs.insert(percent_decode(name).collect(), value.clone());
            } else if let Some(name) = keyword.strip_prefix(BSD_XATTR_PREFIX) {
                let unpadded = value.split(|byte| *byte == b'=').next().unwrap_or_default();
                xattrs.insert(
                    percent_decode(name).collect(),
                    STANDARD_NO_PAD.decode(unpadded).context(MALFORMED)?,
                );
            }
        }
        Ok(xattrs)
    }
}

fn is_of_linux(xattr: &[u8]) -> bool {
    let prefixes = ["user.", "trusted.", "security.", "system.posix_acl_"];
    prefixes
        .iter()
        .any(|prefix| xattr.starts_with(prefix.as_bytes()))
}

/// Escapes the two characters in an attribute's name that GNU tar does.
fn escape(name: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::new();
    for byte in name {
        match byte {
            b'%' => escaped.extend(b"%25"),
            b'=' => escaped.extend(b"%3D"),
            _ => escaped.push(*byte),
        }
    }
    escaped
}

fn split_at_byte(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let position = bytes.iter().position(|byte| *byte == separator)?;
    Some((&bytes[..position], &bytes[position + 1..]))
}

pub fn parse_number(digits: &[u8]) -> Result<u64> {
    let number = str::from_utf8(digits)
        .ok()
        .and_then(|text| text.parse().ok());
    number.context("it has a malformed number")
}

fn format_time(time: Time) -> String {
    let total = i128::from(time.seconds) * NANOSECONDS + i128::from(time.nanoseconds);
    let sign = if total < 0 { "-" } else { "" };
    format!(
        "{sign}{}.{:09}",
        total.abs() / NANOSECONDS,
        total.abs() % NANOSECONDS
    )
}

fn parse_time(text: &[u8]) -> Option<Time> {
    let text = str::from_utf8(text).ok()?;
    let (sign, magnitude) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let seconds = i128::from(whole.parse::<u64>().ok()?);
    let nanoseconds = i128::from(format!("{fraction:0<9.9}").parse::<u32>().ok()?);

    let total = sign * (seconds * NANOSECONDS + nanoseconds);
    let seconds = total.div_euclid(NANOSECONDS).try_into().ok()?;
    Some(Time::new(
        seconds,
        total.rem_euclid(NANOSECONDS).try_into().ok()?,
    ))
}
