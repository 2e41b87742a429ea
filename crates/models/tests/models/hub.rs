//! Downloads from a stand-in for the hub on the loopback interface.
//!
//! The settings are environment variables, so each download runs in a process of its own: this program again.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use tempfile::TempDir;

const CONTENTS: &str = r#"{"model_type": "llama"}"#;
const OUTCOME: &str = "outcome: ";

/// How the server answers.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    File,
    Status(u16),
    /// It promises the file, and closes the connection halfway.
    Half,
    /// It sends a page in place of the file, as a proxy may.
    Page,
    Silence,
}

struct Hub {
    address: String,
    home: TempDir,
    /// The answers to the next requests for contents, of which the last is repeated.
    answers: Arc<Mutex<Vec<Answer>>>,
    /// The head of each request so far.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    fn start(answers: &[Answer]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let hub = Self {
            address,
            home: tempfile::tempdir().unwrap(),
            answers: Arc::new(answers.to_vec().into()),
            requests: Arc::default(),
        };
        let answers = Arc::clone(&hub.answers);
        let requests = Arc::clone(&hub.requests);
        thread::spawn(move || {
            let mut kept_waiting = Vec::new();
            for stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let request = lines.collect::<Vec<_>>().join("\n");
                let is_head = request.starts_with("HEAD");
                requests.lock().unwrap().push(request);
                let mut answers = answers.lock().unwrap();
                let is_used_up = answers.len() > 1 && (!is_head || matches!(answers[0], Answer::Status(_)));
                match if is_used_up { answers.remove(0) } else { answers[0] } {
                    Answer::Silence => kept_waiting.push(stream),
                    answer => respond(stream, answer, is_head),
                }
            }
        });
        hub
    }

    /// The contents of the file that a download gives, or its error.
    fn download(&self, settings: &[(&str, &str)]) -> String {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "hub::downloads_and_failures", "--nocapture"])
            .env_clear()
            .env("TAPEGRAD_TEST_DOWNLOAD", "1");
        // Trusted certificates are looked up even for plain HTTP.
        command.envs(env::vars().filter(|(name, _)| name.starts_with("SSL_CERT")));
        command.env("HF_ENDPOINT", &self.address).env("HF_HOME", self.home.path()).envs(settings.iter().copied());
        let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
        output.split(OUTCOME).nth(1).and_then(|rest| rest.lines().next()).unwrap_or_else(|| panic!("{output}")).into()
    }

    #[track_caller]
    fn assert_fails(&self, settings: &[(&str, &str)], cause: &str) {
        let outcome = self.download(settings);
        assert!(outcome.contains(cause), "{outcome}");
    }

    fn answer(&self, answer: Answer) {
        *self.answers.lock().unwrap() = vec![answer];
    }
}

fn respond(mut stream: TcpStream, answer: Answer, is_head: bool) {
    let (status, body) = match answer {
        Answer::Status(status) => (status, "<html>An error</html>"),
        Answer::Page if !is_head => (200, "<html>Please sign in to the network</html>"),
        _ => (200, CONTENTS),
    };
    let sent = if is_head {
        ""
    } else if answer == Answer::Half {
        &body[..9]
    } else {
        body
    };
    let version =
        if status == 200 { format!("ETag: \"{0}\"\r\nX-Repo-Commit: {0}\r\n", "a".repeat(40)) } else { String::new() };
    _ = write!(
        stream,
        "HTTP/1.1 {status} X\r\n{version}Content-Length: {}\r\nConnection: close\r\n\r\n{sent}",
        body.len()
    );
}

#[test]
fn downloads_and_failures() {
    if env::var_os("TAPEGRAD_TEST_DOWNLOAD").is_some() {
        let outcome = tapegrad_models::model_file("owner/name", "config.json").map(fs::read_to_string);
        return println!("{OUTCOME}{}", outcome.map_or_else(|error| error.to_string(), Result::unwrap));
    }

    let hub = Hub::start(&[Answer::Status(503), Answer::Half, Answer::File]);
    hub.assert_fails(&[("HF_HUB_OFFLINE", "1")], "HF_HUB_OFFLINE");
    assert!(hub.requests.lock().unwrap().is_empty());
    assert_eq!(hub.download(&[("HF_TOKEN", "secret")]), CONTENTS);
    assert!(hub.requests.lock().unwrap().iter().all(|request| request.contains("Bearer secret")));
    assert!(hub.home.path().join("hub/models--owner--name/snapshots").is_dir());
    hub.answer(Answer::Status(503));
    assert_eq!(hub.download(&[]), CONTENTS);
    assert_eq!(hub.download(&[("HF_HUB_OFFLINE", "1")]), CONTENTS);

    for (answer, cause) in [
        (Answer::Status(401), "HF_TOKEN"),
        (Answer::Status(500), "500"),
        (Answer::Page, "in place of"),
        (Answer::Silence, "nothing has arrived"),
    ] {
        let hub = Hub::start(&[answer]);
        hub.assert_fails(&[("HF_HUB_DOWNLOAD_TIMEOUT", "1")], cause);
        hub.assert_fails(&[("HF_HUB_OFFLINE", "1")], "not in the cache");
        hub.answer(Answer::File);
        assert_eq!(hub.download(&[]), CONTENTS);
    }
}
