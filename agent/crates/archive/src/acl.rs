//! Converts a POSIX access control list between tar's text and Linux's extended attribute.

use anyhow::{Context, Result, bail};

/// Each list's keyword in an extended header, and its extended attribute.
pub const KINDS: [(&str, &str); 2] = [
    ("SCHILY.acl.access", "system.posix_acl_access"),
    ("SCHILY.acl.default", "system.posix_acl_default"),
];

/// The attribute starts with this version. Each entry is then a tag, permissions and an ID.
const VERSION: u32 = 2;
const NO_ID: u32 = u32::MAX;
/// Each tag with its word, and whether it names a user or a group.
const TAGS: [(u16, &str, bool); 6] = [
    (0x01, "user", false),
    (0x02, "user", true),
    (0x04, "group", false),
    (0x08, "group", true),
    (0x10, "mask", false),
    (0x20, "other", false),
];
const PERMISSIONS: [(u16, char); 3] = [(4, 'r'), (2, 'w'), (1, 'x')];

/// Returns the text of an attribute, with numeric IDs.
pub fn to_text(attribute: &[u8]) -> Option<String> {
    let (entries, []) = attribute
        .strip_prefix(&VERSION.to_le_bytes())?
        .as_chunks::<8>()
    else {
        return None;
    };
    let mut texts = Vec::new();
    for entry in entries {
        let tag = u16::from_le_bytes([entry[0], entry[1]]);
        let bits = u16::from_le_bytes([entry[2], entry[3]]);
        let id = u32::from_le_bytes(*entry.last_chunk()?);

        let (_, word, has_id) = TAGS.iter().find(|(known, ..)| *known == tag)?;
        let id = if *has_id {
            id.to_string()
        } else {
            String::new()
        };
        let letters = PERMISSIONS.map(|(bit, letter)| if bits & bit == 0 { '-' } else { letter });
        texts.push(format!("{word}:{id}:{}", String::from_iter(letters)));
    }
    Some(texts.join(","))
}

/// Returns the attribute for a text. bsdtar follows a name with its ID, and GNU tar does not.
pub fn from_text(text: &str) -> Result<Vec<u8>> {
    let mut entries = Vec::new();
    for line in text.split([',', '\n']) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if !line.is_empty() {
            entries.push(parse_entry(line.strip_prefix("default:").unwrap_or(line))?);
        }
    }
    entries.sort_unstable();

    let mut attribute = VERSION.to_le_bytes().to_vec();
    for (tag, id, bits) in entries {
        attribute.extend(tag.to_le_bytes());
        attribute.extend(bits.to_le_bytes());
        attribute.extend(id.to_le_bytes());
    }
    Ok(attribute)
}

/// Returns an entry's tag, ID and permissions.
fn parse_entry(entry: &str) -> Result<(u16, u32, u16)> {
    const MALFORMED: &str = "its access control list is malformed";

    let fields: Vec<_> = entry.split(':').collect();
    let (word, name, letters, id) = match fields[..] {
        [word, letters] => (word, "", letters, ""),
        [word, name, letters] => (word, name, letters, name),
        [word, name, letters, id] => (word, name, letters, id),
        _ => bail!(MALFORMED),
    };
    let is_meant =
        |(_, known, has_id): &&(u16, &str, bool)| *known == word && *has_id != name.is_empty();
    let (tag, _, has_id) = TAGS.iter().find(is_meant).context(MALFORMED)?;

    let id = match id {
        _ if !has_id => NO_ID,
        "root" => 0,
        _ => id.parse().ok().context(
            "its access control list has a name with no ID; make the archive with --xattrs too",
        )?,
    };
    let granted = PERMISSIONS
        .iter()
        .filter(|(_, letter)| letters.contains(*letter));
    Ok((*tag, id, granted.map(|(bit, _)| bit).sum()))
}
