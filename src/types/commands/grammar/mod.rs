//! The typed arguments of a command: a grammar in Commander's notation, and its parser.

mod field;
mod words;

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use serde_json::{Map, Value};

pub use field::FieldDeclaration;
use field::{Arity, Field};

/// Help aligns its descriptions after the flags, but not after any that are longer than this.
const MAX_FLAGS_COLUMN_WIDTH: usize = 80;

pub struct Grammar {
    positionals: Vec<Field>,
    options: Vec<Field>,
    /// The index in `options` of each switch.
    option_indices: HashMap<String, usize>,
}

pub enum Parsed {
    /// Positionals by name, and options in camel case.
    Values(Map<String, Value>),
    Help,
}

impl Grammar {
    pub fn new(declared: Vec<FieldDeclaration>) -> Result<Self, String> {
        let fields = declared.into_iter().map(Field::new).collect::<Result<Vec<_>, _>>()?;
        let mut seen_names = HashSet::new();
        for name in fields.iter().flat_map(|field| field.switches.iter().chain([&field.key])) {
            if !seen_names.insert(name) {
                return Err(format!("\"{name}\" is declared twice"));
            }
        }
        let (positionals, options): (Vec<_>, Vec<_>) =
            fields.into_iter().partition(|field| field.switches.is_empty());
        for [before, after] in positionals.array_windows() {
            if before.variadic || after.required && !before.required {
                return Err(format!("{} cannot come after {}", after.flags, before.flags));
            }
        }
        let option_indices = (options.iter().enumerate())
            .flat_map(|(index, option)| option.switches.iter().map(move |switch| (switch.clone(), index)))
            .collect();
        Ok(Self { positionals, options, option_indices })
    }

    pub fn parse(&self, text: &str) -> Result<Parsed, String> {
        let mut words = words::split_words(text)?.into_iter().peekable();
        let mut values = Map::new();
        let mut operands = Vec::new();
        while let Some(word) = words.next() {
            if word == "--" {
                operands.extend(words.by_ref());
            } else if !is_switch(&word) {
                operands.push(word);
            } else {
                for (switch, attached_value) in self.split_switches(&word) {
                    let Some(option) = self.find_option(&switch) else {
                        let is_help = switch == "-h" || switch == "--help";
                        return if is_help {
                            Ok(Parsed::Help)
                        } else {
                            Err(format!("unknown option {switch}"))
                        };
                    };
                    // A required value may itself look like an option.
                    let mut take_word =
                        |is_required: bool| words.next_if(|word| is_required || !is_switch(word));
                    let mut field_words = match option.arity {
                        Arity::None if attached_value.is_some() => {
                            return Err(format!("{switch} takes no value"));
                        }
                        Arity::None => Vec::new(),
                        arity => {
                            Vec::from_iter(attached_value.or_else(|| take_word(arity == Arity::Required)))
                        }
                    };
                    if option.variadic {
                        field_words.extend(std::iter::from_fn(|| take_word(false)));
                    }
                    option.store_words(field_words, &mut values)?;
                }
            }
        }

        let mut operands = operands.into_iter();
        for field in &self.positionals {
            let field_words: Vec<_> =
                operands.by_ref().take(if field.variadic { usize::MAX } else { 1 }).collect();
            if !field_words.is_empty() {
                field.store_words(field_words, &mut values)?;
            }
        }
        if let Some(extra_word) = operands.next() {
            return Err(format!("too many arguments, from \"{extra_word}\" on"));
        }
        self.positionals
            .iter()
            .chain(&self.options)
            .try_for_each(|field| field.insert_default(&mut values))?;
        Ok(Parsed::Values(values))
    }

    fn find_option(&self, switch: &str) -> Option<&Field> {
        self.option_indices.get(switch).map(|&index| &self.options[index])
    }

    /// The switches in one word, each with any value attached: `--to=x`, `-abc` or `-n5`.
    fn split_switches(&self, word: &str) -> Vec<(String, Option<String>)> {
        if word.starts_with("--") {
            let (switch, value) =
                word.split_once('=').map_or((word, None), |(switch, value)| (switch, Some(value)));
            return vec![(switch.to_owned(), value.map(String::from))];
        }
        let mut switches = Vec::new();
        let mut letters = word[1..].chars();
        while let Some(letter) = letters.next() {
            let switch = format!("-{letter}");
            let takes_value = self.find_option(&switch).is_some_and(|option| option.arity != Arity::None);
            let rest = takes_value.then(|| letters.by_ref().collect::<String>());
            switches.push((switch, rest.filter(|rest| !rest.is_empty())));
        }
        switches
    }

    pub fn format_usage(&self, command: &str) -> String {
        let options = (!self.options.is_empty()).then_some("[options]");
        let positionals = self.positionals.iter().map(|field| field.flags.as_str());
        [command].into_iter().chain(options).chain(positionals).collect::<Vec<_>>().join(" ")
    }

    pub fn format_help(&self, command: &str, description: &str) -> String {
        let fields = self.positionals.iter().chain(&self.options);
        let widths = fields.map(|field| field.flags.chars().count());
        let width = widths.filter(|&width| width <= MAX_FLAGS_COLUMN_WIDTH).max().unwrap_or(0);
        let mut help = format!("Usage: {}\n\n{description}", self.format_usage(command));
        for (heading, fields) in [("Arguments", &self.positionals), ("Options", &self.options)] {
            if !fields.is_empty() {
                let _ = write!(help, "\n\n{heading}:");
            }
            for field in fields {
                help += format!("\n  {:width$}  {}", field.flags, field.format_help()).trim_end();
            }
        }
        help
    }
}

/// A lone hyphen and a negative number are values.
fn is_switch(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-') && !word.parse().is_ok_and(f64::is_finite)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_grammar(fields: Value) -> Result<Grammar, String> {
        Grammar::new(serde_json::from_value(fields).unwrap())
    }

    /// Returns `None` for a request for help.
    fn parse_text(text: &str) -> Result<Option<Value>, String> {
        let grammar = create_grammar(json!([
            {"role": "argument", "flags": "<file>"},
            {"role": "argument", "flags": "[rest...]"},
            {"role": "option", "flags": "-n, --max-count <n>", "type": "number", "defaultValue": 1},
            {"role": "option", "flags": "-v, --verbose"},
            {"role": "option", "flags": "--no-color"},
        ]))?;
        Ok(match grammar.parse(text)? {
            Parsed::Values(values) => Some(values.into()),
            Parsed::Help => None,
        })
    }

    #[test]
    fn inserts_defaults() {
        let expected = json!({"file": "a", "rest": [], "maxCount": 1, "verbose": false, "color": true});
        assert_eq!(parse_text("a"), Ok(Some(expected)));
    }

    #[test]
    fn parses_combined_switches_negation_and_operands() {
        let expected =
            json!({"file": "-3", "rest": ["-b", "c"], "maxCount": 5.0, "verbose": true, "color": false});
        assert_eq!(parse_text("-vn5 --no-color -3 -- -b c"), Ok(Some(expected)));
        assert_eq!(parse_text("--help"), Ok(None));
    }

    #[test]
    fn names_the_invalid_argument() {
        for (text, expected) in [
            ("", "<file> is missing"),
            ("a -x", "unknown option -x"),
            ("a -n", "-n, --max-count <n> needs a value"),
            ("a -n x", "-n, --max-count <n> needs a number, not \"x\""),
            ("a --verbose=1", "--verbose takes no value"),
        ] {
            assert_eq!(parse_text(text).unwrap_err(), expected);
        }
    }

    #[test]
    fn rejects_ambiguous_declarations() {
        for (first, second, expected) in [
            ("<a>", "<a>", "\"a\" is declared twice"),
            ("[a]", "<b>", "<b> cannot come after [a]"),
            ("<a...>", "[b]", "[b] cannot come after <a...>"),
        ] {
            let fields = json!([{"role": "argument", "flags": first}, {"role": "argument", "flags": second}]);
            assert_eq!(create_grammar(fields).err().as_deref(), Some(expected));
        }
    }
}
