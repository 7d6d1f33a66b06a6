//! The dependency tree of an installed plugin, against loopback registries.

use super::remote::serve_files;
use super::repositories::commit_all_files;
use super::*;

/// The files of a package that exports its name, version and `origin`, then what its dependencies export.
fn create_package(
    name: &str,
    version: &str,
    origin: &str,
    dependencies: &Value,
) -> Vec<(&'static str, String)> {
    let imports = dependencies.as_object().unwrap().keys().map(|name| format!(" (${{require('{name}')}})"));
    let manifest = json!({"name": name, "version": version, "dependencies": dependencies});
    let source = format!("module.exports = `{name} {version} {origin}{}`;", imports.collect::<String>());
    vec![("package.json", manifest.to_string()), ("index.js", source)]
}

fn write_package(env: &TestEnv, directory: &str, name: &str, version: &str, dependencies: Value) {
    for (file, text) in create_package(name, version, "local", &dependencies) {
        env.write_file(&format!("{directory}/{file}"), text);
    }
}

/// Starts a registry whose packages export `origin`, and returns its URL, which ends in `path`.
fn start_registry(origin: &str, path: &str) -> String {
    let packages = [
        ("leaf", "1.0.0", json!({})),
        ("leaf", "1.1.0", json!({})),
        ("leaf", "2.0.0", json!({})),
        ("leaf", "2.1.0", json!({})),
        ("branch", "1.0.0", json!({"leaf": "^2"})),
        ("@acme/shared", "1.0.0", json!({})),
        ("@acme/notes", "1.0.0", json!({"@acme/shared": "1"})),
    ];
    let address = serve_files(|address| {
        let mut files = BTreeMap::new();
        let mut indexes = BTreeMap::<_, Value>::new();
        for (name, version, dependencies) in packages {
            let mut contents = create_package(name, version, origin, &dependencies);
            if name == "@acme/notes" {
                contents.extend(create_plugin(&dependencies));
            }
            let tarball_path = format!("{path}{name}/-/{version}.tgz");
            let dist = json!({"tarball": format!("{address}{tarball_path}")});
            files.insert(tarball_path, create_tarball("package/", &contents));
            let index =
                indexes.entry(format!("{path}{}", name.replace('/', "%2f"))).or_insert(json!({"name": name}));
            index["versions"][version] =
                json!({"name": name, "version": version, "dependencies": dependencies, "dist": dist});
            index["dist-tags"] = json!({"latest": version});
        }
        files.extend(indexes.into_iter().map(|(path, index)| (path, index.to_string().into())));
        files
    });
    address + path
}

/// A plugin whose tool `tree` returns what its dependencies export.
fn create_plugin(dependencies: &Value) -> Vec<(&'static str, String)> {
    let imports =
        dependencies.as_object().unwrap().keys().map(|name| format!("(await import('{name}')).default,"));
    create_notes_files(
        "1.0.0",
        json!({}),
        &format!("tool('tree', async () => [{}].join(', '))", imports.collect::<String>()),
    )
}

fn write_plugin(env: &TestEnv, directory: &str, manifest: Value) -> String {
    for (file, text) in create_plugin(&manifest["dependencies"]) {
        env.write_file(&format!("{directory}/{file}"), text);
    }
    env.write_file(&format!("{directory}/package.json"), manifest.to_string());
    env.path(directory).display().to_string()
}

struct Fixture {
    env: TestEnv,
    /// The default registry, whose packages export `public`.
    registry: String,
}

impl Fixture {
    fn new() -> Self {
        Self { env: create_env(), registry: start_registry("public", "/") }
    }

    /// Returns the exit code and the output.
    fn run_install(&self, source: &str) -> (i32, String) {
        let mut install = create_command(&self.env, &["install", "--yes", source]);
        install
            .env("npm_config_registry", &self.registry)
            .env("npm_config_cache", self.env.path("npm cache"));
        install.env("npm_config_fetch_retries", "0").env("npm_config_noproxy", "127.0.0.1");
        decode_output(run_with_stdin(&mut install, ""))
    }

    /// Installs `source`, checks the result of its tool `tree`, and returns the review.
    #[track_caller]
    fn assert_tree(&self, source: &str, expected: &str) -> String {
        let (exit_code, output) = self.run_install(source);
        assert_eq!(exit_code, 0, "{output}");
        assert_eq!(run_cli_json(&self.env, &["call", "notes", "tree"])["text"], expected, "{output}");
        output
    }

    #[track_caller]
    fn assert_refused(&self, source: &str, expected: &[&str]) {
        let (exit_code, output) = self.run_install(source);
        assert_eq!(exit_code, 1, "{output}");
        assert_contains_all(output, expected);
    }
}

#[test]
fn a_workspace_member_gets_its_sibling_and_the_pins_of_the_root() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    env.write_file(
        "repository/package.json",
        json!({"workspaces": ["./packages/*", "!packages/old"]}).to_string(),
    );
    write_package(env, "repository/packages/old", "@acme/shared", "0.1.0", json!({}));
    write_package(env, "repository/packages/shared", "@acme/shared", "1.0.0", json!({"branch": "1"}));
    let manifest = json!({"dependencies": {"@acme/shared": "*", "leaf": "^1"}});
    let plugin = write_plugin(env, "repository/packages/notes", manifest);
    let packages = json!({
        "node_modules/@acme/shared": {"resolved": "packages/shared", "link": true},
        "node_modules/branch": {"version": "1.0.0", "dependencies": {"leaf": "^2"}},
        "node_modules/leaf": {"version": "2.0.0"},
        "packages/notes/node_modules/leaf": {"version": "1.0.0"},
    });
    env.write_file(
        "repository/package-lock.json",
        json!({"lockfileVersion": 3, "packages": packages}).to_string(),
    );
    commit_all_files(env);

    let expected = "@acme/shared 1.0.0 local (branch 1.0.0 public (leaf 2.0.0 public)), leaf 1.0.0 public";
    for source in [&plugin, &format!("git+{}#:packages/notes", env.path("repository").display())] {
        let review = fixture.assert_tree(source, expected);
        let fetched = format!("branch > leaf  2.0.0 from {}", fixture.registry);
        assert_contains_all(
            review,
            &["@acme/shared  1.0.0 from the local directory packages/shared", &fetched],
        );
    }

    write_plugin(env, "repository/packages/notes", json!({"dependencies": {"@acme/shared": "^2"}}));
    fixture.assert_refused(&plugin, &["@acme/shared", "the local package has version 1.0.0"]);
}

#[test]
fn local_packages_need_no_registry() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    env.write_file("pnpm/pnpm-workspace.yaml", "packages:\n  - '{apps,libraries}/**'\n");
    write_package(env, "pnpm/libraries/core/leaf", "leaf", "3.0.0", json!({}));
    let plugin = write_plugin(env, "pnpm/apps/notes", json!({"dependencies": {"leaf": "workspace:^"}}));
    fixture.assert_tree(&plugin, "leaf 3.0.0 local");

    write_package(env, "root/packages/leaf", "leaf", "4.0.0", json!({}));
    let plugin =
        write_plugin(env, "root", json!({"workspaces": ["packages/*"], "dependencies": {"leaf": "*"}}));
    fixture.assert_tree(&plugin, "leaf 4.0.0 local");

    #[cfg(unix)]
    {
        std::fs::create_dir_all(env.path("linked/node_modules")).unwrap();
        std::os::unix::fs::symlink(
            env.path("pnpm/libraries/core/leaf"),
            env.path("linked/node_modules/leaf"),
        )
        .unwrap();
        let plugin = write_plugin(env, "linked/notes", json!({"dependencies": {"leaf": "*"}}));
        fixture.assert_tree(&plugin, "leaf 3.0.0 local");
    }
    assert!(!env.path("npm cache").exists());
}

#[test]
fn workspace_patterns_select_nothing_outside_the_source() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    write_package(env, "private/leaf", "leaf", "1.0.0", json!({}));
    let manifest =
        json!({"workspaces": ["../private/*", env.path("private/*")], "dependencies": {"leaf": "1.0.0"}});
    fixture.assert_tree(&write_plugin(env, "notes", manifest), "leaf 1.0.0 public");
}

#[test]
fn the_npmrc_of_the_workspace_selects_the_registry() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    // npm does not print a setting that holds a UUID.
    let private = start_registry("private", "/123e4567-e89b-12d3-a456-426614174000/");
    let npmrc = format!("@acme:registry={private}\ndry-run=true\n");
    let plugin = write_plugin(env, "notes", json!({"dependencies": {"@acme/shared": "1", "leaf": "1"}}));
    env.write_file("notes/.npmrc", &npmrc);
    fixture.assert_refused(&plugin, &["@acme/shared", &private, "set @acme:registry"]);

    // npm finds the project above the working directory.
    env.write_file("package.json", "{}");
    env.write_file(".npmrc", &npmrc);
    let review = fixture.assert_tree(&plugin, "@acme/shared 1.0.0 private, leaf 1.1.0 public");
    assert_contains_all(
        review,
        &[&format!("@acme/shared  1.0.0 from {private}"), &format!("leaf  1.1.0 from {}", fixture.registry)],
    );

    fixture.assert_tree("npm:@acme/notes", "@acme/shared 1.0.0 private");
    let store: Value =
        serde_json::from_slice(&std::fs::read(env.path("home/store/registry.json")).unwrap()).unwrap();
    assert_eq!(store["plugins"][0]["approved"]["npmRegistry"], private);
}

#[test]
fn overrides_apply_with_and_without_a_lock_file() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    let manifest = json!({
        "dependencies": {"branch": "1"}, "devDependencies": {"leaf": "^1"}, "overrides": {"branch": {"leaf": "$leaf"}},
    });
    let plugin = write_plugin(env, "notes", manifest);
    fixture.assert_tree(&plugin, "branch 1.0.0 public (leaf 1.1.0 public)");

    let packages = json!({
        "node_modules/branch": {"version": "1.0.0", "dependencies": {"leaf": "^2"}},
        "node_modules/leaf": {"version": "1.0.0"},
    });
    // A large project's lock file exceeds the size limit for a manifest.
    let lock = json!({"lockfileVersion": 3, "packages": packages}).to_string() + &" ".repeat(2 << 20);
    env.write_file("notes/package-lock.json", lock);
    fixture.assert_tree(&plugin, "branch 1.0.0 public (leaf 1.0.0 public)");
}

#[test]
fn fetched_packages_are_installed_around_vendored_ones() {
    let fixture = Fixture::new();
    let env = &fixture.env;
    for (vendored_version, range, expected) in [
        ("1.0.0", "^1", "branch 1.0.0 public (leaf 2.1.0 public), leaf 1.0.0 local"),
        ("2.0.0", "file:../leaf", "branch 1.0.0 public (leaf 2.0.0 local), leaf 2.0.0 local"),
        // A stale copy is replaced.
        ("1.0.0", "^2", "branch 1.0.0 public (leaf 2.1.0 public), leaf 2.1.0 public"),
    ] {
        write_package(env, "notes/node_modules/leaf", "leaf", vendored_version, json!({}));
        let plugin = write_plugin(env, "notes", json!({"dependencies": {"branch": "1", "leaf": range}}));
        fixture.assert_tree(&plugin, expected);
    }

    write_package(env, "notes/node_modules/branch", "branch", "1.0.0", json!({"leaf": "^2"}));
    let plugin = write_plugin(env, "notes", json!({"dependencies": {"branch": "1"}}));
    fixture.assert_tree(&plugin, "branch 1.0.0 local (leaf 2.1.0 public)");
}
