//! Help, completions and colour.

use std::process::Command;

use crate::support::{ISOPLUG, run_and_capture};

fn capture_stdout(arguments: &[&str]) -> String {
    let (code, output, errors) = run_and_capture(Command::new(ISOPLUG).args(arguments), "");
    assert_eq!(code, 0, "{arguments:?}: {errors}");
    output
}

fn list_commands() -> Vec<String> {
    let help = capture_stdout(&["--help"]);
    let rows = help.split_once("Commands:\n").unwrap().1.lines().take_while(|row| !row.is_empty());
    rows.map(|row| row.split_whitespace().next().unwrap().to_owned()).filter(|name| name != "help").collect()
}

#[test]
fn each_command_has_an_example_and_each_flag_is_in_the_manual() {
    let manual = include_str!("../../../docs/cli.md");
    let mut missing = Vec::new();
    for command in list_commands() {
        let help = capture_stdout(&[&command, "--help"]);
        let (options, examples) = help.split_once("\nExample").unwrap_or((&help, ""));
        let usage = format!("isoplug {command}");
        if !examples.contains(&usage) {
            missing.push(format!("an example of {command}"));
        }
        let rows = options.lines().map(str::trim_start).filter(|row| row.starts_with('-'));
        let flags = rows.filter_map(|row| row.split([' ', '[', '=']).find(|word| word.starts_with("--")));
        missing.extend(flags.filter(|flag| !manual.contains(&format!("`{flag}"))).map(String::from));
        let is_listed = manual.contains(&format!("`{usage}")) || manual.contains(&format!("`{command}`"));
        if !is_listed {
            missing.push(usage);
        }
    }
    assert_eq!(missing, [""; 0]);
}

#[test]
fn completions_include_every_command() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = capture_stdout(&["completions", shell]);
        assert!(
            list_commands().iter().all(|command| script.contains(command)) && script.contains("allow-net"),
            "{shell}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn colour_is_used_only_on_a_terminal_without_no_color() {
    use std::io::Read;
    use std::os::fd::FromRawFd;
    use std::ptr::{null, null_mut};

    use crate::support::{Mode, TestEnv};

    let env = TestEnv::new(Mode::Thread);
    let plugin = env.write_plugin("demo", "console.warn('careful');");
    let inspect = || {
        let mut command = env.create_command("inspect");
        command
            .arg(&plugin)
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .env_remove("CLICOLOR_FORCE")
            .env_remove("CLICOLOR");
        command
    };
    let run_on_terminal = |mut command: Command| {
        let (mut controller, mut terminal) = (0, 0);
        // SAFETY: `openpty` writes two new file descriptors, which nothing else owns.
        let [mut controller, terminal] = unsafe {
            assert_eq!(libc::openpty(&mut controller, &mut terminal, null_mut(), null(), null()), 0);
            [controller, terminal].map(|descriptor| std::fs::File::from_raw_fd(descriptor))
        };
        assert!(command.stdout(terminal.try_clone().unwrap()).stderr(terminal).status().unwrap().success());
        // Closes the terminal side, so that a read past the output fails instead of blocking.
        drop(command);
        let mut terminal_output = String::new();
        while !terminal_output.contains("its own files") {
            let mut chunk = [0; 4096];
            let length = controller.read(&mut chunk).unwrap();
            terminal_output += &String::from_utf8_lossy(&chunk[..length]);
        }
        terminal_output
    };
    let coloured = run_on_terminal(inspect());
    assert!(coloured.contains("\x1b[32mactive") && coloured.contains("\x1b[33mwarning"), "{coloured:?}");
    let mut plain = inspect();
    plain.env("NO_COLOR", "1");
    assert!(!run_on_terminal(plain).contains('\x1b'));
    let (_, output, errors) = run_and_capture(&mut inspect(), "");
    assert!(!output.contains('\x1b') && errors == "[demo] warning: careful\n", "{output:?} {errors:?}");
}
