//! Computes a plugin's origin: the part of its source that is equal for all releases of one publisher.
//!
//! A secret is saved under a fingerprint of the origin, which is also part of its keyring account. A
//! record without [`Version::get_origin`] uses the legacy fingerprint, which covers less of the source. Its
//! secrets are never moved. [`Registry::legacy_origins`] maps its origin to that fingerprint instead.

use super::Source;
use super::registry::{Registry, Version};
use super::review::compute_fingerprint;
use super::source::split_package_spec;

impl Version {
    /// The fingerprint under which this installed version's secrets are saved.
    pub fn get_origin(&self) -> String {
        self.origin.clone().unwrap_or_else(|| hash_origin(format_legacy_origin(self.origin_source())))
    }

    fn origin_source(&self) -> &Source {
        self.first_source.as_ref().unwrap_or(&self.source)
    }

    fn compute_origin(&self) -> String {
        hash_origin(format_origin(self.origin_source(), self.npm_registry.as_deref()))
    }
}

impl Registry {
    /// The fingerprint that `stage` would have if it were installed now.
    pub fn preview_origin(&self, stage: &Version) -> String {
        self.resolve_origin(stage.clone()).0.get_origin()
    }

    /// Sets the origin of a `stage` that is being installed. Call it before the old record is removed.
    pub fn assign_origin(&mut self, stage: Version) -> Version {
        self.retain_legacy_origin(&stage.review.id);
        let (version, legacy_key) = self.resolve_origin(stage);
        // A legacy npm record names no registry. The first update supplies it, and others then differ.
        if let Some(origins) = self.legacy_origins.get_mut(&version.review.id)
            && let Some(legacy_origin) = legacy_key.and_then(|key| origins.remove(&key))
        {
            origins.insert(version.compute_origin(), legacy_origin);
        }
        version
    }

    /// Keeps the secrets of a legacy record reachable after the record is replaced or removed.
    pub fn retain_legacy_origin(&mut self, id: &str) {
        if let Some((origin, legacy_origin)) = self.find_legacy_origin(id) {
            self.legacy_origins.entry(id.to_owned()).or_default().insert(origin, legacy_origin);
        }
    }

    /// The origin and the legacy fingerprint of the installed version of `id`, if it uses the latter.
    fn find_legacy_origin(&self, id: &str) -> Option<(String, String)> {
        let installed = &self.find_record(id)?.approved;
        let origin = installed.compute_origin();
        let legacy_origin = installed.get_origin();
        (installed.origin.is_none() && origin != legacy_origin).then_some((origin, legacy_origin))
    }

    /// Returns `stage` with its origin set, and the key of the legacy entry that it matched.
    fn resolve_origin(&self, stage: Version) -> (Version, Option<String>) {
        let id = stage.review.id.clone();
        let mut version = stage.into_update_of(self.find_record(&id).map(|record| &record.approved));
        let mut legacy_origins = self.legacy_origins.get(&id).cloned().unwrap_or_default();
        legacy_origins.extend(self.find_legacy_origin(&id));

        let origin = version.compute_origin();
        let without_registry = hash_origin(format_origin(version.origin_source(), None));
        let entry = [&origin, &without_registry].into_iter().find_map(|key| legacy_origins.remove_entry(key));
        let (legacy_key, legacy_origin) = entry.unzip();
        let origin = legacy_origin.unwrap_or(origin);
        // The field is omitted for paths and repositories, whose fingerprint has only one definition.
        version.origin = matches!(version.source, Source::Url(_) | Source::Npm(_)).then_some(origin);
        (version, legacy_key)
    }
}

fn hash_origin(origin: String) -> String {
    compute_fingerprint(&origin.into())
}

/// The prefixes keep the origins of URLs and npm packages distinct from every legacy origin.
fn format_origin(source: &Source, npm_registry: Option<&str>) -> String {
    match source {
        Source::Url(url) => format!("url:{}", format_url_directory(url)),
        Source::Npm(package) => {
            let registry = npm_registry.unwrap_or_default().trim_end_matches('/');
            format!("npm-package:{registry} {}", split_package_spec(package).0)
        }
        Source::Path(_) | Source::Git { .. } => format_legacy_origin(source),
    }
}

fn format_legacy_origin(source: &Source) -> String {
    match source {
        Source::Path(path) => format!("path:{}", path.display()),
        Source::Url(url) => {
            let directory = url.rsplit_once('/').map_or(url.as_str(), |(directory, _file)| directory);
            directory.split('/').take(5).collect::<Vec<_>>().join("/")
        }
        Source::Git { repository, folder: directory, .. } => format!("git+{repository}#:{directory}"),
        Source::Npm(package) => format!("npm:{}", split_package_spec(package).0),
    }
}

/// `url` without its file name, and without the last version in its directory.
fn format_url_directory(url: &str) -> String {
    /// The scheme, the empty segment after it, and the host.
    const AUTHORITY_SEGMENT_COUNT: usize = 3;
    // Object stores put a whole path into one segment.
    let url = url.replace("%2F", "/").replace("%2f", "/").replace("%40", "@");
    let mut segments: Vec<_> = url.split('/').map(String::from).collect();
    if segments.len() > AUTHORITY_SEGMENT_COUNT {
        segments.pop();
    }
    let last_index = segments.len() - 1;
    for index in (AUTHORITY_SEGMENT_COUNT..=last_index).rev() {
        // On a shared host the first of several segments is an account name, which may be `v1`.
        let may_be_account = index == AUTHORITY_SEGMENT_COUNT && index != last_index;
        match strip_version(&segments[index], !may_be_account) {
            None => continue,
            Some("") if index == last_index => drop(segments.pop()),
            // A parsed URL's path has no `<`, so the placeholder equals no real segment.
            Some(name) => segments[index] = format!("{name}<version>"),
        }
        break;
    }
    segments.join("/")
}

/// The text before the version that ends `segment`: `""` for `v1.2`, and `notes@` for `notes@1`.
fn strip_version(segment: &str, allows_major_only: bool) -> Option<&str> {
    /// The maximum length of a file name, which bounds the quadratic search.
    const MAX_SEGMENT_LENGTH: usize = 255;
    if segment.len() > MAX_SEGMENT_LENGTH {
        return None;
    }
    let starts = segment.match_indices(['@', '-', '_']).map(|(index, _)| index + 1);
    [0].into_iter().chain(starts).find_map(|start| {
        let (name, version) = segment.split_at(start);
        let has_prefix = version.starts_with(['v', 'V']);
        let version = &version[usize::from(has_prefix)..];
        // A plain integer is more often the id of a project or an account.
        let is_major_valid = name.ends_with('@') || name.is_empty() && has_prefix && allows_major_only;
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_version = match version.split('.').count() {
            1 => is_major_valid && is_number(version),
            2 | 3 if version.split('.').all(is_number) => true,
            _ => semver::Version::parse(&version.replace("%2B", "+")).is_ok(),
        };
        is_version.then_some(name)
    })
}

#[cfg(test)]
mod tests {
    use super::{format_legacy_origin, format_origin, format_url_directory};

    fn get_origin(source: &str, npm_registry: Option<&str>) -> String {
        format_origin(&source.parse().unwrap(), npm_registry)
    }

    /// Saved secrets are named after a hash of this text, so it is a stored format.
    #[test]
    fn formats_the_origin_of_each_kind_of_source() {
        let npm_registry = Some("https://example.com/npm/");
        assert_eq!(get_origin("npm:@a/b@1.0.0", npm_registry), "npm-package:https://example.com/npm @a/b");
        assert_eq!(get_origin("git+https://example.com/a#v1:b", None), "git+https://example.com/a#:b");
        assert_eq!(get_origin("https://example.com/a/1.2/b.tgz", None), "url:https://example.com/a");
        assert_eq!(get_origin("plugins/a", None), "path:plugins/a");
        let url = "https://example.com/a/b/c/d.tgz".parse().unwrap();
        assert_eq!(format_legacy_origin(&url), "https://example.com/a/b");
    }

    fn is_same_origin(first: &str, second: &str) -> bool {
        let format = |path| format_url_directory(&format!("https://example.com/{path}"));
        format(first) == format(second)
    }

    #[test]
    fn ignores_the_file_name_and_one_version() {
        for (first, second) in [
            ("a.tgz", "b.tgz"),
            ("v1/a.tgz", "v2/a.tgz"),
            ("acme/a.tgz", "acme/1.2/a.tgz"),
            ("acme/notes/v1/dist/a.tgz", "acme/notes/v2.0.0-rc.1/dist/a.tgz"),
            ("api/v4/projects/111/generic/1.0.0/a.tgz", "api/v4/projects/111/generic/2027.01.08/a.tgz"),
            ("npm/@acme/notes@1/a.mjs", "npm/@acme/notes%401.2.3/a.mjs"),
            ("download/notes-v1.0.0/a.zip", "download/notes-1.1.0/a.zip"),
        ] {
            assert!(is_same_origin(first, second), "{first} and {second}");
        }
    }

    #[test]
    fn distinguishes_every_other_directory() {
        for (first, second) in [
            ("api/v4/projects/111/a.tgz", "api/v4/projects/222/a.tgz"),
            ("api/v4/projects/111/1.0.0/a.tgz", "api/v4/projects/222/1.0.0/a.tgz"),
            ("v1/notes/a.tgz", "v2/notes/a.tgz"),
            ("a/1.0/2.0/a.tgz", "a/1.1/2.0/a.tgz"),
            ("a/v1/b/a.tgz", "a/b/a.tgz"),
            ("users/team-1/a.tgz", "users/team-2/a.tgz"),
            ("users/v1-acme/a.tgz", "users/v1-other/a.tgz"),
            ("hosts/10.0.0.1/a.tgz", "hosts/10.0.0.2/a.tgz"),
            ("o/acme%2Fa.tgz", "o/other%2Fa.tgz"),
            ("notes@1.0.0/a.mjs", "other@1.0.0/a.mjs"),
        ] {
            assert!(!is_same_origin(first, second), "{first} and {second}");
        }
    }

    #[test]
    fn keeps_the_host_of_any_url() {
        const PARTS: [&str; 10] = ["/", "v", "1", ".", "-", "@", "é", "%2F", "1.2.3", "_"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let path: String = (0..random.usize(..10)).map(|_| PARTS[random.usize(..PARTS.len())]).collect();
            let directory = format_url_directory(&format!("https://1.2.3/{path}")) + "/";
            assert!(directory.starts_with("https://1.2.3/"), "{path}");
        }
    }
}
