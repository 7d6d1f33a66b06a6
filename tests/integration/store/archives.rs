//! An archive or a download is staged whole and unaltered, or it is refused.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use flate2::Compression;

use super::sources::create_zip;
use super::*;

/// The last file is not needed for the plugin to be valid.
fn create_files() -> Vec<(&'static str, String)> {
    [create_notes_files("1.0.0", json!({}), ""), vec![("rules.txt", "limit=1000\n".repeat(100))]].concat()
}

fn create_tar(files: &[(&str, String)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&create_tarball("", files)[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

/// The contents are stored without compression, so that a test can alter them.
fn create_gzip_member(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn create_stored_zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ::zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options =
        ::zip::write::SimpleFileOptions::default().compression_method(::zip::CompressionMethod::Stored);
    for (name, contents) in files {
        archive.start_file(*name, options).unwrap();
        archive.write_all(contents).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn replace_last(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let index = bytes.windows(old.len()).rposition(|window| window == old.as_bytes()).unwrap();
    [&bytes[..index], new.as_bytes(), &bytes[index + old.len()..]].concat()
}

#[tokio::test]
async fn every_gzip_member_is_read() {
    let env = create_env();
    let engine = env.build_engine();
    let files = create_files();
    let tar = create_tar(&files);
    let expected = stage_path(&engine, env.write_file("whole.tar", &tar)).await.unwrap().review.digest;
    let last_entry_offset = create_tar(&files[..2]).len() - 1024;
    for (name, bytes) in [
        (
            "split.tgz",
            [&tar[..last_entry_offset], &tar[last_entry_offset..]].map(create_gzip_member).concat(),
        ),
        ("many.tgz", tar.chunks(700).flat_map(create_gzip_member).collect()),
        ("concatenated.tgz", [create_tarball("", &files[..2]), create_tarball("", &files[2..])].concat()),
        ("padded.tgz", [create_gzip_member(&tar), vec![0; 10_000]].concat()),
    ] {
        assert_eq!(
            stage_path(&engine, env.write_file(name, bytes)).await.unwrap().review.digest,
            expected,
            "{name}"
        );
    }
}

#[tokio::test]
async fn damaged_archives_are_refused() {
    let env = create_env();
    let engine = env.build_engine();
    let files = create_files();
    let tar = create_tar(&files);
    let gzip = create_gzip_member(&tar);
    let last_entry_offset = create_tar(&files[..2]).len() - 1024;
    let mut zeroed_header = tar.clone();
    zeroed_header[last_entry_offset..][..512].fill(0);
    let two_rules = create_zip("", &[files.clone(), vec![("rulez.txt", String::new())]].concat());
    let nested_zip = create_stored_zip(&[("old.zip", &create_zip("", &files))]);
    let cases = [
        ("altered.tgz", replace_last(&gzip, "limit=1000", "limit=9000"), "checksum"),
        ("no-trailer.tgz", gzip[..gzip.len() - 8].to_vec(), "cannot be read"),
        ("first-member.tgz", create_gzip_member(&tar[..last_entry_offset]), "truncated"),
        ("trailing-data.tgz", [&gzip[..], b"other data follows"].concat(), "cannot be read"),
        ("between-entries.tar", tar[..last_entry_offset].to_vec(), "truncated"),
        ("inside-entry.tar", tar[..last_entry_offset + 1024].to_vec(), "cannot be read"),
        ("zeroed-header.tar", zeroed_header, "end-of-archive marker"),
        ("duplicate.tar", create_tar(&[&files[..], &files[2..]].concat()), "rules.txt occurs twice"),
        ("renamed.zip", replace_last(&create_zip("", &files), "rules.txt", "rulez.txt"), "rulez.txt"),
        (
            "duplicate.zip",
            replace_last(&replace_last(&two_rules, "rulez", "rules"), "rulez", "rules"),
            "rules.txt",
        ),
        ("outer.zip", nested_zip[..nested_zip.len() - 30].to_vec(), "truncated"),
    ];
    for (name, bytes, expected) in cases {
        assert_contains_all(
            stage_path(&engine, env.write_file(name, bytes)).await.expect_err(name),
            &[name, expected],
        );
    }
    assert_eq!(count_stored_versions(&env), 0);
}

#[tokio::test]
async fn no_truncation_or_bit_flip_stages_other_contents() {
    let env = create_env();
    let engine = env.build_engine();
    let files = create_files();
    let expected: BTreeMap<_, _> =
        files.iter().map(|(name, text)| (PathBuf::from(name), text.clone().into_bytes())).collect();
    let mut random = fastrand::Rng::with_seed(3);
    for (name, archive) in [("p.tgz", create_tarball("", &files)), ("p.zip", create_zip("", &files))] {
        for round in 0..60 {
            let mut bytes = archive.clone();
            let index = random.usize(..bytes.len());
            if round % 4 == 0 {
                bytes.truncate(index);
            } else {
                bytes[index] ^= 1 << random.u8(..8);
            }
            // Some bytes, such as timestamps, do not affect the contents.
            if let Ok(staged) = stage_path(&engine, env.write_file(name, bytes)).await {
                let directory = env.path("home/store/packages").join(&staged.review.digest);
                assert_eq!(read_files(&directory), expected, "{name}, byte {index}");
            }
        }
    }
}

#[tokio::test]
async fn incomplete_downloads_are_refused() {
    let env = create_env();
    let engine = env.build_engine();
    let script = "export default { id: 'p', setup() {} };";
    let length = script.len();
    for (response, expected) in [
        (format!("200 OK\r\ncontent-length: {}\r\n\r\n{script}", length + 1), "cannot download"),
        (
            format!("200 OK\r\ntransfer-encoding: chunked\r\n\r\n{length:x}\r\n{script}\r\n"),
            "cannot download",
        ),
        (format!("206 Partial Content\r\ncontent-length: {length}\r\n\r\n{script}"), "206"),
        (format!("200 OK\r\n\r\n{script}"), "no Content-Length"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/p.mjs", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let mut socket = listener.accept().unwrap().0;
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            socket.write_all(format!("HTTP/1.1 {response}").as_bytes()).unwrap();
        });
        assert_contains_all(engine.store().stage(Source::Url(url)).await.unwrap_err(), &[expected]);
        server.join().unwrap();
    }
}
