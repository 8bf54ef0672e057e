//! Expands `gpu[01-03,7],login` into names. The crates for this put no limit on what a short text can ask for.

use std::cell::Cell;
use std::ops::RangeInclusive;

const MOST_NAMES: usize = 200_000;
/// As in DNS.
const LONGEST_NAME: usize = 255;
/// The widest padding of a number.
const ZEROS: &str = "0000000000000000";

/// Limits the total size of many lists, each of which is within the limit for one list.
#[derive(Default)]
pub struct Budget {
    lists: Cell<usize>,
    names: Cell<usize>,
}

impl Budget {
    pub const REFUSAL: &str =
        "the node lists expand to more than 5 million nodes, and to more than 1,000 for each list";

    pub fn is_spent(&self) -> bool {
        self.names.get() > (self.lists.get() * 1_000).max(5_000_000)
    }

    pub fn expand(&self, list: &str) -> Result<Vec<String>, String> {
        if self.is_spent() {
            return Err(Self::REFUSAL.to_owned());
        }
        let names = expand(list)?;
        self.lists.update(|lists| lists + 1);
        self.names.update(|known| known + names.len());
        Ok(names)
    }
}

/// Slurm's ways of saying that there are no nodes give none.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let list = list.trim();
    if ["None assigned", "None", "n/a"].contains(&list) || list.starts_with('(') {
        return Ok(Vec::new());
    }
    let patterns: Option<Vec<Pattern>> = split_outside(list, '[', ']').map(Pattern::parse).collect();
    let is_small = |all: &Vec<Pattern>| all.iter().map(|pattern| pattern.count).sum::<usize>() <= MOST_NAMES;
    let patterns = patterns.filter(is_small).ok_or_else(|| {
        format!("`{}` is not a valid node list, or has more than 200,000 nodes", crate::words::excerpt(list, 40))
    })?;
    Ok(patterns.iter().flat_map(Pattern::names).collect())
}

/// Splits at the commas that are not inside brackets.
pub fn split_outside(text: &str, open: char, close: char) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let at_comma = move |character| {
        is_inside = character == open || is_inside && character != close;
        character == ',' && !is_inside
    };
    text.split(at_comma).map(str::trim).filter(|part| !part.is_empty())
}

/// Each with the width that its numbers are padded to.
struct Ranges(Vec<(RangeInclusive<u32>, usize)>);

impl Ranges {
    fn parse(text: &str) -> Option<Self> {
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let numbers = first.parse().ok()?..=last.parse().ok()?;
            (!numbers.is_empty() && first.len() <= ZEROS.len()).then_some((numbers, first.len()))
        };
        text.split(',').map(range).collect::<Option<_>>().map(Self)
    }

    fn count(&self) -> usize {
        self.0.iter().map(|(numbers, _)| (numbers.end() - numbers.start()) as usize + 1).sum()
    }

    /// Each number after `prefix`.
    fn texts(&self, prefix: String) -> impl Iterator<Item = String> {
        let numbers = self.0.iter().flat_map(|(numbers, width)| numbers.clone().zip(std::iter::repeat(*width)));
        numbers.map(move |(number, width)| {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(number);
            [&prefix, &ZEROS[..width.saturating_sub(digits.len())], digits].concat()
        })
    }
}

struct Pattern<'a> {
    /// Each pair of brackets, with the text before it.
    parts: Vec<(&'a str, Ranges)>,
    suffix: &'a str,
    count: usize,
}

impl<'a> Pattern<'a> {
    fn parse(mut text: &'a str) -> Option<Self> {
        let mut parts = Vec::new();
        let mut count = 1_usize;
        let mut length = 0;
        while let Some((prefix, rest)) = text.split_once('[') {
            let (ranges, suffix) = rest.split_once(']')?;
            let ranges = Ranges::parse(ranges)?;
            count = count.checked_mul(ranges.count()).filter(|&count| count <= MOST_NAMES)?;
            length += prefix.len() + ranges.0.iter().map(|&(_, width)| width).max()?;
            parts.push((prefix, ranges));
            text = suffix;
        }
        let is_name = length + text.len() <= LONGEST_NAME
            && !text.contains(|character: char| character.is_whitespace() || "]=|".contains(character));
        is_name.then_some(Self { parts, suffix: text, count })
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let starts = self.parts.iter().fold(vec![String::new()], |names, (prefix, ranges)| {
            names.iter().flat_map(|name| ranges.texts([name, *prefix].concat())).collect()
        });
        starts.into_iter().map(|name| name + self.suffix)
    }
}

/// `08-10,12` as 08, 09, 10 and 12.
pub fn numbers(ranges: &str, most: usize) -> Option<Vec<String>> {
    Ranges::parse(ranges).filter(|ranges| ranges.count() <= most).map(|ranges| ranges.texts(String::new()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(
            expand("g[09-10,3],r[1-2]n[1-2].x,login").unwrap().join(" "),
            "g09 g10 g3 r1n1.x r1n2.x r2n1.x r2n2.x login"
        );
        assert!(expand("None assigned").unwrap().is_empty());
    }

    #[test]
    fn what_is_malformed_or_vast_is_refused() {
        for list in ["g[1-", "g[3-1]", "g[a]", "g1]", "g[0-999999999]", "a[0-999]b[0-999]", "two words"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }
}
