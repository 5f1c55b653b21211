//! Splitting an `sh` block into commands. No shell runs it, because a page also shows `az`, `cargo` and `pip`.

#[derive(Debug, PartialEq, Eq)]
pub struct Command {
    /// With quotes removed, and variables not yet expanded.
    pub words: Vec<String>,
    pub reads_pipe: bool,
    /// The file after `>`.
    pub output: Option<String>,
    /// The `N` of a comment that says `exits with N`, or else 0.
    pub exit_code: i32,
}

impl Command {
    /// Whether it speaks to rollset or to the simulator.
    pub fn is_ours(&self) -> bool {
        ["rollset", "curl"].contains(&&*self.words[0])
    }
}

pub fn commands(script: &str) -> Vec<Command> {
    let (mut commands, mut line) = (Vec::new(), String::new());
    for part in script.lines() {
        line += part.trim_end_matches('\\');
        if part.ends_with('\\') {
            continue;
        }
        // A quote that is still open carries the line on too.
        let Some(words) = shlex::split(&line) else {
            line += "\n";
            continue;
        };
        let exit_code = line.split_once("exits with ").map_or(0, |(_, rest)| rest[..1].parse().unwrap());
        for pipeline in words.split(|word| word == "&&" || word == "||") {
            for (stage, words) in pipeline.split(|word| word == "|").enumerate() {
                let (words, output) = match words {
                    [] => continue,
                    [words @ .., arrow, file] if arrow == ">" => (words, Some(file.clone())),
                    _ => (words, None),
                };
                commands.push(Command { words: words.to_vec(), reads_pipe: stage > 0, output, exit_code });
            }
        }
        line.clear();
    }
    assert!(line.is_empty(), "a quote is never closed in:\n{line}");
    for Command { words, .. } in &commands {
        let hides_ours = words[0].contains('=') && words.iter().any(|word| word == "rollset")
            || words.iter().any(|word| word.contains("$(rollset"));
        assert!(!hides_ours, "start a command with `rollset`, so that it is tested: {words:?}");
    }
    commands
}

#[test]
fn a_script_splits_as_a_shell_would_split_it() {
    let script =
        "a | rollset b - > file && c 'd\ne' \\\n  \"$F/g\"\n\n# it's a comment\nh   # exits with 4: why\n";
    let command = |words: &[&str], reads_pipe, output: Option<&str>, exit_code| Command {
        words: words.iter().map(ToString::to_string).collect(),
        reads_pipe,
        output: output.map(str::to_owned),
        exit_code,
    };
    let wanted = [
        command(&["a"], false, None, 0),
        command(&["rollset", "b", "-"], true, Some("file"), 0),
        command(&["c", "d\ne", "$F/g"], false, None, 0),
        command(&["h"], false, None, 4),
    ];
    assert_eq!(commands(script), wanted);
}
