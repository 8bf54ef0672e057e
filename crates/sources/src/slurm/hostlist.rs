//! Expands `gpu[01-03,7],login` into names. The crates for this put no limit on what a short text can ask for.

const MOST_NAMES: usize = 200_000;

/// Slurm's ways of saying that there are no nodes give none.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let list = list.trim();
    let mut names = Vec::new();
    if !["None assigned", "None", "n/a"].contains(&list) && !list.starts_with('(') {
        for pattern in split_outside(list, '[', ']') {
            let expanded = expand_one(pattern, MOST_NAMES - names.len());
            names.extend(expanded.ok_or_else(|| {
                format!("`{}` is no list of nodes, or one of over 200,000", crate::error::excerpt(list, 40))
            })?);
        }
    }
    Ok(names)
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

fn expand_one(mut pattern: &str, most: usize) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    while let Some((prefix, rest)) = pattern.split_once('[') {
        let (ranges, suffix) = rest.split_once(']')?;
        let numbers = numbers(ranges, most / names.len())?;
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{prefix}{number}")))
            .collect();
        pattern = suffix;
    }
    let is_name = most > 0
        && !pattern.contains(|character: char| character.is_whitespace() || "]=|".contains(character));
    is_name.then(|| names.into_iter().map(|name| name + pattern).collect())
}

/// `08-10,12` as 08, 09, 10 and 12.
pub fn numbers(ranges: &str, most: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (from, to): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        if to.checked_sub(from)? as usize >= most - numbers.len() || first.len() > 16 {
            return None;
        }
        numbers.extend((from..=to).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Some(numbers)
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
