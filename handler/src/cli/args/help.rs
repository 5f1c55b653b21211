//! The examples in `--help`, and shell completions.

use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::Cli;

/// Each line is an example for the last command that it runs.
const EXAMPLES: &str = include_str!("examples.txt");

/// The words from the last `rollset` on.
fn invocation(example: &str) -> &str {
    example.rfind("rollset ").map_or("", |start| &example[start..])
}

pub fn with_examples(command: Command) -> Command {
    let is_its_own = |example: &&str| invocation(example).split(' ').nth(1) == Some(command.get_name());
    let examples: Vec<_> = EXAMPLES.lines().filter(is_its_own).collect();
    command.after_help(format!("Examples:\n  {}", examples.join("\n  ")))
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rollset", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn every_command_has_an_example() {
        for command in Cli::command().get_subcommands() {
            let help = command.get_after_help().unwrap().to_string();
            assert!(help.contains(&format!("rollset {}", command.get_name())), "{}", command.get_name());
        }
    }

    #[test]
    #[cfg(feature = "simulator")]
    fn every_example_parses_and_fits_a_line() {
        for example in EXAMPLES.lines() {
            let words =
                shlex::split(&invocation(example).replace("$SUB", &uuid::Uuid::nil().to_string())).unwrap();
            let words = words.into_iter().take_while(|word| !["|", ">"].contains(&word.as_str()));
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{example}\n{error}"));
            assert!(example.len() <= 98, "help would wrap {example}");
        }
    }
}
