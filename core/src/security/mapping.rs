//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use std::str::FromStr;

use regex_lite::Regex;

use crate::quoted;

#[derive(Clone, Debug)]
struct Pattern(Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    /// For the whole subject.
    pattern: Pattern,
    replacement: String,
    /// `L`, `U` or nothing.
    case: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameRules(Vec<Rule>);

impl NameRules {
    /// By the first rule that matches.
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let mut name = String::new();
            rule.pattern.0.captures(subject)?.expand(&rule.replacement, &mut name);
            Some(match &*rule.case {
                "L" => name.to_lowercase(),
                "U" => name.to_uppercase(),
                _ => name,
            })
        })
    }
}

impl FromStr for NameRules {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let regex = |pattern| Regex::new(pattern).expect("the pattern is valid");
        let next =
            regex(r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)");
        let mut rules = Vec::new();
        while rules.is_empty() || !text.trim().is_empty() {
            let unreadable =
                || format!("{} is not DEFAULT or like RULE:^CN=(.*?),.*$/$1/L", quoted(text));
            let found = next.captures(text).ok_or_else(unreadable)?;
            let part = |place, or_else| {
                found.get(place).map_or(or_else, |it| it.as_str()).replace("\\/", "/")
            };
            let pattern = Regex::new(&format!("^(?:{})$", part(1, ".*")))
                .map(Pattern)
                .map_err(|error| format!("{}: {error}", quoted(&part(1, ""))))?;
            // To Java, `$1_x` is a group and two letters.
            let replacement =
                regex(r"\$(\d+)").replace_all(&part(2, "$0"), "$${${1}}").into_owned();
            rules.push(Rule { pattern, replacement, case: part(3, "") });
            text = &text[found[0].len()..];
        }
        Ok(Self(rules))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_counts() {
        let text = r"RULE:^CN=(.*?),OU=(a|b\/c)$/$1_$2/U, RULE:CN=([^,]*)/$1/L";
        let rules: NameRules = text.parse().unwrap();
        assert_eq!(rules.apply("CN=Ann,OU=b/c").as_deref(), Some("ANN_B/C"));
        assert_eq!(rules.apply("CN=Ann").as_deref(), Some("ann"));
        assert_eq!(rules.apply("CN=Ann,O=x"), None);
        let with_default: NameRules = format!("{text},DEFAULT").parse().unwrap();
        assert_eq!(with_default.apply("CN=Ann,O=x").as_deref(), Some("CN=Ann,O=x"));
        for bad in ["", "RULE:(/x/", "RULE:a/b", "default"] {
            assert!(bad.parse::<NameRules>().is_err(), "{bad}");
        }
    }
}
