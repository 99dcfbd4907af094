//! Real programs meet each limit of the sandbox. They aim only at what the test itself made.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used)]

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reins_sandbox::{Exit, Options, Pipes, Program, Sandbox};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

/// A sandbox that protects `keys/tls.key`, beside a plain file `data/note`.
struct Machine {
    root: TempDir,
    sandbox: Sandbox,
}

impl Machine {
    fn new() -> Self {
        Self::granting(&[])
    }

    fn granting(grantable: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        for (folder, file) in [("keys", "tls.key"), ("data", "note")] {
            fs::create_dir(root.path().join(folder)).unwrap();
            fs::write(root.path().join(folder).join(file), "content").unwrap();
        }
        let sandbox = Sandbox::new(Options {
            work_dir: root.path().join("work"),
            protected: vec![root.path().join("keys")],
            grantable: grantable.iter().map(|name| root.path().join(name)).collect(),
            ..Default::default()
        });
        Self { root, sandbox }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// A script in which `$1` is the machine's root.
    fn script(&self, script: &str) -> Program {
        let root = self.root.path().to_str().unwrap();
        let command = ["bash", "-c", script, "bash", root].map(String::from).into();
        Program { command, applied_by_operator: true, ..Default::default() }
    }

    /// How the program ended, and all that it printed.
    async fn run(&self, program: &Program) -> (Exit, String) {
        let (mut process, Pipes { stdout, stderr, .. }) = self.sandbox.spawn(program).unwrap();
        let (mut printed, mut streams) = (String::new(), stdout.chain(stderr));
        let (exit, _) = tokio::join!(process.wait(), streams.read_to_string(&mut printed));
        (exit.unwrap(), printed)
    }

    async fn succeeds(&self, program: &Program) -> String {
        let (exit, printed) = self.run(program).await;
        assert_eq!(exit, Exit::Code(0), "{printed}");
        printed
    }

    async fn fails(&self, program: &Program, message: &str) {
        let (exit, printed) = self.run(program).await;
        assert!(exit != Exit::Code(0) && printed.contains(message), "{exit}: {printed}");
    }

    fn refuses(&self, program: &Program, message: &str) {
        let refusal = self.sandbox.spawn(program).err().unwrap().to_string();
        assert!(refusal.contains(message), "{refusal}");
    }
}

async fn first_line(pipes: &mut Pipes) -> String {
    BufReader::new(&mut pipes.stdout).lines().next_line().await.unwrap().unwrap()
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait).await.unwrap();
}

fn is_dead(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[tokio::test]
async fn each_program_gets_an_empty_folder_that_is_removed_after_it() {
    let machine = Machine::new();
    for _ in 0..2 {
        let folder = machine.succeeds(&machine.script("ls -A; touch a; mkdir -p b/c; pwd")).await;
        assert!(folder.starts_with('/'), "{folder}");
        until(|| !Path::new(folder.trim()).exists()).await;
    }
}

#[tokio::test]
async fn the_environment_holds_only_what_was_given() {
    let machine = Machine::new();
    let env = [("GIVEN".into(), "张三".into())].into();
    let printed =
        machine.succeeds(&Program { command: vec!["env".into()], env, ..Default::default() }).await;
    let mut names: Vec<_> = printed.lines().map(|line| line.split('=').next().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(
        names,
        ["GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_PARAMETERS", "GIVEN", "HOME", "LANG", "PATH", "TMPDIR"]
    );
}

#[tokio::test]
async fn a_file_is_read_or_changed_only_with_the_matching_grant() {
    let machine = Machine::new();
    let data = vec![machine.path("data")];
    let (read, write) = (machine.script("cat $1/data/note"), machine.script(": > $1/data/note"));
    machine.fails(&read, "Permission denied").await;
    assert_eq!(machine.succeeds(&Program { read: data.clone(), ..read }).await, "content");
    machine.fails(&Program { read: data.clone(), ..write.clone() }, "Permission denied").await;
    machine.succeeds(&Program { write: data, ..write }).await;
    assert_eq!(fs::read(machine.path("data/note")).unwrap(), b"");
}

#[tokio::test]
async fn an_interpreters_script_needs_no_grant_and_other_arguments_do() {
    let machine = Machine::new();
    let script = machine.path("data/script");
    fs::write(&script, "echo ran").unwrap();
    let given = |program: &str| Program {
        command: vec![program.into(), script.display().to_string()],
        applied_by_operator: true,
        ..Default::default()
    };
    assert_eq!(machine.succeeds(&given("sh")).await, "ran\n");
    machine.fails(&given("cat"), "Permission denied").await;
}

#[tokio::test]
async fn the_executors_keys_can_be_neither_read_nor_granted() {
    let machine = Machine::new();
    machine.fails(&machine.script("cat $1/keys/tls.key"), "Permission denied").await;
    machine.fails(&machine.script("ln -s $1/keys/tls.key k; cat k"), "Permission denied").await;
    machine.fails(&machine.script("ln $1/keys/tls.key k"), "ln: ").await;
    machine.fails(&machine.script("cat /proc/$PPID/environ"), "Permission denied").await;
    symlink(machine.path("keys"), machine.path("data/link")).unwrap();
    for path in ["", "keys", "keys/tls.key", "data/../keys", "data/link", "work"] {
        let program = Program { read: vec![machine.path(path)], ..machine.script("true") };
        machine.refuses(&program, "which is private");
    }
}

#[tokio::test]
async fn without_an_operator_only_the_grantable_folders_are_granted() {
    let machine = Machine::granting(&["data"]);
    fs::create_dir(machine.path("other")).unwrap();
    fs::write(machine.path("other/script"), "echo ran").unwrap();
    symlink(machine.path("other"), machine.path("data/link")).unwrap();
    let tenants = Program { applied_by_operator: false, ..machine.script("true") };
    let reading = |path| Program { read: vec![machine.path(path)], ..tenants.clone() };
    machine.succeeds(&reading("data/note")).await;
    machine.succeeds(&Program { applied_by_operator: true, ..reading("other") }).await;

    for path in ["other", "missing", "data/link", "data/../other"] {
        machine.refuses(&reading(path), "REINS_SANDBOX_GRANTABLE");
    }
    let script = machine.path("other/script").display().to_string();
    for command in [vec![script.clone()], vec!["sh".into(), script]] {
        machine.refuses(&Program { command, ..tenants.clone() }, "REINS_SANDBOX_GRANTABLE");
    }
    machine.refuses(&Program { network: true, ..tenants }, "REINS_SANDBOX_NETWORK");
}

#[tokio::test]
async fn modes_and_times_of_other_files_cannot_be_changed() {
    let machine = Machine::new();
    let before = fs::metadata(machine.path("keys/tls.key")).unwrap();
    machine.fails(&machine.script("chmod 777 $1/keys/tls.key"), "chmod: ").await;
    machine.fails(&machine.script("touch -d 2001-01-01 $1/keys/tls.key"), "touch: ").await;
    machine.fails(&machine.script("ln -s $1/keys/tls.key k; chmod 777 k"), "chmod: ").await;
    machine.fails(&machine.script("chmod 777 .."), "chmod: ").await;
    for script in ["chmod 777 $1/data/note", "ln $1/data/note n; chmod 777 n"] {
        machine
            .fails(
                &Program { write: vec![machine.path("data")], ..machine.script(script) },
                "not permitted",
            )
            .await;
    }
    let after = fs::metadata(machine.path("keys/tls.key")).unwrap();
    assert_eq!(after.permissions().mode(), before.permissions().mode());
    assert_eq!(after.modified().unwrap(), before.modified().unwrap());
}

#[tokio::test]
async fn modes_and_times_change_in_the_programs_own_folder() {
    let machine = Machine::new();
    let script = "mkdir d; echo 'echo ran' > d/a; chmod 4750 d/a; touch -d @1000 d/a; ln -s a d/b
        tar cf t d; rm -r d; tar xpf t; cp -a d e; e/b; stat -c '%a %Y' e/a";
    assert_eq!(
        machine.succeeds(&machine.script(&format!("set -e; {script}"))).await,
        "ran\n750 1000\n"
    );
    machine.fails(&machine.script("touch a; chown 12345 a"), "not permitted").await;
}

#[tokio::test]
async fn each_program_has_shared_memory_of_its_own() {
    let (machine, name) = (Machine::new(), format!("/dev/shm/reins-test-{}", std::process::id()));
    let script = format!("cat <>{name}; echo once 1<>{name}; cat <>{name}");
    for _ in 0..2 {
        assert_eq!(machine.succeeds(&machine.script(&script)).await, "once\n");
    }
    assert!(!Path::new(&name).exists());
    machine
        .fails(&machine.script("ln -s $1/keys .shm; cat <>/dev/shm/tls.key"), "symbolic links")
        .await;
    machine
        .fails(
            &machine.script("mkdir .shm; ln -s $1/keys/tls.key .shm/k; cat <>/dev/shm/k"),
            "symbolic links",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs git, a compiler and Python"]
async fn ordinary_programs_work() {
    let machine = Machine::new();
    let python = "
import multiprocessing as mp, shutil
from multiprocessing import shared_memory
if __name__ == '__main__':
    shutil.copytree('repo', 'copy'); shutil.copy2('a.c', 'b.c'); shutil.rmtree('copy')
    for way in 'fork', 'spawn':
        with mp.get_context(way).Pool(2) as pool:
            print(sum(pool.map(abs, [-1, -2])), mp.Value('i', 4).value)
    block = shared_memory.SharedMemory(create=True, size=8); block.close(); block.unlink()
";
    let script = format!(
        "set -e; echo 'int main() {{ return 0; }}' > a.c; cc a.c; ./a.out
        git init -q repo; cp a.c repo; git -C repo add .; git -C repo -c user.name=a -c user.email=a@b commit -qm a
        git clone -q repo clone; cat > main.py <<'END'{python}END\npython3 main.py"
    );
    assert_eq!(machine.succeeds(&machine.script(&script)).await, "3 4\n3 4\n");
}

#[tokio::test]
async fn one_call_can_neither_read_nor_signal_another_or_the_executor() {
    let machine = Machine::new();
    let waiting = machine.script("echo private > file; echo $PWD/file $$; exec sleep 600");
    let (_process, mut pipes) = machine.sandbox.spawn(&waiting).unwrap();
    let line = first_line(&mut pipes).await;
    let (file, pid) = line.split_once(' ').unwrap();
    machine.fails(&machine.script(&format!("cat {file}")), "Permission denied").await;
    machine.fails(&machine.script(&format!("kill {pid}")), "not permitted").await;
    machine.fails(&machine.script("kill -0 $PPID"), "not permitted").await;
    assert!(!is_dead(pid));
}

#[tokio::test]
async fn the_network_needs_a_grant() {
    let machine = Machine::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connect = machine.script(&format!(": > /dev/tcp/127.0.0.1/{port}"));
    machine.fails(&connect, "not permitted").await;
    machine.succeeds(&Program { network: true, ..connect }).await;
}

#[tokio::test]
#[ignore = "needs Python"]
async fn unix_sockets_stay_closed_to_python_even_with_the_network() {
    let machine = Machine::new();
    let _listener = std::os::unix::net::UnixListener::bind(machine.path("data/socket")).unwrap();
    let connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
    let program = machine.script(&format!("python3 -c '{connect}' $1/data/socket"));
    machine.fails(&Program { network: true, ..program }, "not permitted").await;
}

#[tokio::test]
async fn memory_is_limited() {
    let machine = Machine::new();
    let mut program = machine.script("dd if=/dev/zero of=/dev/null bs=64M count=1");
    machine.succeeds(&program).await;
    program.limits.memory_bytes = 32 << 20;
    machine.fails(&program, "memory").await;
}

#[tokio::test]
async fn file_size_is_limited_and_the_limit_cannot_be_lifted() {
    let machine = Machine::new();
    let mut program = machine.script("ulimit -f unlimited; exec head -c 2M /dev/zero > big");
    program.limits.file_bytes = 1 << 20;
    assert_eq!(machine.run(&program).await.0, Exit::FileTooLarge);
}

#[tokio::test]
async fn processes_are_limited() {
    let machine = Machine::new();
    let mut program = machine.script("for i in {1..12}; do sleep 600 & done; wait");
    program.limits.processes = 8;
    assert_eq!(machine.run(&program).await.0, Exit::TooManyProcesses);
}

#[tokio::test]
async fn descendants_cannot_leave_and_die_with_the_program() {
    let machine = Machine::new();
    machine.fails(&machine.script("setsid -w true"), "not permitted").await;

    let orphan = machine.succeeds(&machine.script("sleep 600 & echo $!")).await;
    until(|| is_dead(orphan.trim())).await;

    let nested = machine.script("set -m; (sleep 600 & echo $!); sleep 600");
    let (process, mut pipes) = machine.sandbox.spawn(&nested).unwrap();
    let grandchild = first_line(&mut pipes).await;
    assert!(!is_dead(&grandchild));
    drop(process);
    until(|| is_dead(&grandchild)).await;
}

#[tokio::test]
async fn a_program_that_cannot_start_says_why() {
    let machine = Machine::new();
    let named = |name: &str| Program { command: vec![name.into()], ..machine.script("") };
    machine.refuses(&named("no-such-program"), "is not in /usr/local/bin");
    machine.refuses(&named(machine.path("data/none").to_str().unwrap()), "No such file");
    machine.refuses(&named(machine.path("data/note").to_str().unwrap()), "that it is executable");
}

#[tokio::test]
async fn when_programs_use_too_much_together_only_the_offender_is_killed() {
    let fill_memory = "text=x; while :; do text=$text$text; done";
    let fill_disk =
        "n=0; while :; do n=$((n + 1)); head -c 4000000 /dev/zero > $n; sleep 0.01; done";
    for (script, expected) in [(fill_memory, Exit::OutOfMemory), (fill_disk, Exit::OutOfDisk)] {
        let scratch = tempfile::tempdir().unwrap();
        let totals = reins_sandbox::Totals { memory: 64 << 20, disk: 32 << 20 };
        let sandbox = Sandbox::new(Options {
            work_dir: scratch.path().join("work"),
            totals,
            ..Default::default()
        });
        let start = |tenant: &str, script: &str| {
            let command = ["sh", "-c", script].map(String::from).into();
            sandbox
                .spawn(&Program { command, tenant: tenant.into(), ..Default::default() })
                .unwrap()
        };
        let (mut bystander, pipes) = start("quiet", "head -c 1000000 /dev/zero > file; cat");
        let (mut offender, _pipes) = start("greedy", script);
        assert_eq!(offender.wait().await.unwrap(), expected);
        drop(pipes);
        assert_eq!(bystander.wait().await.unwrap(), Exit::Code(0));
    }
}
