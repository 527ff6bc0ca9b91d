use crate::suite::{WATCHDOG, itself, suite};
use crate::{neighbours, refused};
use amlink_mpi::am::Offload;
use amlink_mpi::{Communicator, ErrorClass, Job, Op, Program, Result, Sum, run_job};
use std::io::Write;
use std::sync::mpsc::channel;
use std::sync::{Barrier, OnceLock};

const MODES: [Offload; 3] = [Offload::Off, Offload::Auto, Offload::On];

/// The test's own job once more.
fn copies(processes: usize) -> Program {
    let command = itself();
    Program::new(command.get_program(), processes).args(command.get_args())
}

/// Short and long messages, collectives, and both kinds of window.
fn exercise(all: &Communicator) -> Result<()> {
    let ((next, previous), rank, size) = (neighbours(all), all.rank(), all.size());
    for len in [1, 700_000] {
        let (sent, mut received) = (vec![rank; len], vec![0; len]);
        all.scope(|scope| {
            let mut request = all.process_at_rank(next).immediate_send(scope, &sent)?;
            all.process_at_rank(previous).receive_into(&mut received).and(request.wait())
        })?;
        assert_eq!(received, vec![previous; len]);
        all.all_reduce_into(&sent, &mut received, Sum)?;
        assert_eq!(received, vec![size * (size - 1) / 2; len]);
    }
    for window in [all.allocate_window::<usize>(1)?, all.create_window(vec![0])?] {
        window.fence()?;
        window.at(0, 0).fetch_and_op(1, Op::Sum)?;
        window.fence()?;
        assert_eq!(window.at(0, 0).fetch_and_op(0, Op::Sum)?, size);
        window.free()?;
    }
    let odd = all.split_by_color(rank % 2)?.unwrap();
    let inter = odd.create_inter(0, Some(all), 1 - rank % 2, 5)?;
    assert_eq!(inter.merge(false)?.all_reduce(1, Sum)?, size);
    Ok(())
}

#[test]
fn a_job_grows_twice_and_all_its_generations_work_as_one() {
    suite(2).processes().mpi(|world| {
        let generation = std::env::var("GENERATION").map_or(0, |number| number.parse().unwrap());
        let mut all = match world.take_parent() {
            None => world.duplicate()?,
            Some(parents) => parents.merge(true)?,
        };
        assert!(world.take_parent().is_none());
        assert_eq!(world.program_number(), if generation == 0 { 0 } else { world.rank() });
        for generation in generation + 1..3 {
            let program = copies(1).env("GENERATION", generation.to_string());
            all = all.spawn(1, &[program.clone(), program])?.merge(false)?;
        }
        assert_eq!((all.rank(), all.size()), (2 * generation + world.rank(), 6));
        assert!(all.split_shared(0)?.unwrap().size() <= 2);
        exercise(&all).and_then(|()| all.disconnect())
    });
}

#[test]
fn a_spawn_that_cannot_be_made_is_refused_at_every_rank_and_the_job_goes_on() {
    suite(2).threads().mpi(|world| {
        refused(world.spawn(0, &[copies(1)]), ErrorClass::Spawn, "only `amlink run`");
        Ok(())
    });
    suite(2).processes().modes(&[Offload::Auto]).mpi(|world| {
        let programs = [Program::new("sleep", 1).args(["1000"]), Program::new("./no such file", 1)];
        refused(world.spawn(1, &programs), ErrorClass::Spawn, "cannot start ./no such file");
        refused(world.spawn(0, &[copies(1).current_dir("/no/such")]), ErrorClass::Spawn, "in /no/such");
        refused(world.spawn(0, &[]), ErrorClass::Spawn, "1 to 1022 others, not 0");
        refused(world.spawn(0, &[copies(usize::MAX), copies(2)]), ErrorClass::Spawn, "1 to 1022 others");
        refused(world.spawn(2, &[]), ErrorClass::Root, "no rank 2");
        world.barrier()
    });
}

#[test]
fn the_launcher_names_a_child_that_fails_and_leaves_no_process() {
    if crate::suite::is_simulated() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let list = std::env::var_os("LIST").map_or(folder.path().join("list"), Into::into);
    let spawning = |program: &dyn Fn() -> Program, rank: &_| {
        let world = Communicator::attach(rank)?;
        let other = world.take_parent().map_or_else(|| world.spawn(0, &[program()]), Ok)?;
        let mut list = std::fs::File::options().append(true).create(true).open(&list).unwrap();
        list.write_all(format!("{}\n", std::process::id()).as_bytes()).unwrap();
        other.barrier()?;
        if std::env::var("IS_CHILD").is_ok() && world.rank() == 1 {
            std::process::abort();
        }
        Ok(other.process_at_rank(1).receive::<u8>().map(drop)?)
    };
    let suite = suite(2).processes().variable("LIST", &list);
    suite.fails(&["rank 1 of spawned job 1 was killed", "status 134"], |rank| {
        spawning(&|| copies(2).env("IS_CHILD", ""), rank)
    });
    suite.fails(&["of spawned job 1 exited without starting MPI"], |rank| {
        spawning(&|| Program::new("true", 2), rank)
    });
    let processes = std::fs::read_to_string(&list).unwrap();
    assert_eq!(processes.lines().count(), 3 * 4);
    assert!(processes.lines().all(|id| !std::fs::exists(format!("/proc/{id}")).unwrap()));
}

type Side<'a> = &'a (dyn Fn(&Communicator, &OnceLock<String>) -> Result<()> + Sync);

/// Runs a job of 2 threads beside one of 3. They share a place for the name of a port.
fn side_by_side(mode: Offload, server: Side, client: Side) -> [Result<Vec<()>>; 2] {
    let name = &OnceLock::new();
    std::thread::scope(|scope| {
        let start = |(ranks, side): (usize, Side)| {
            let job = Job::threads(ranks).offload(mode).timeout(WATCHDOG);
            run_job(&job, |world| side(world, name))
        };
        [(2, server), (3, client)].map(|side| scope.spawn(move || start(side))).map(|job| job.join().unwrap())
    })
}

fn serve<'r>(world: &Communicator<'r>, name: &OnceLock<String>) -> Result<Communicator<'r>> {
    let port = (world.rank() == 1).then(|| world.open_port()).transpose()?;
    port.iter().for_each(|port| name.set(port.name().into()).unwrap());
    world.accept(1, port.as_ref())
}

#[test]
fn separate_jobs_connect_again_and_again_while_strangers_get_nothing() {
    for mode in MODES {
        let server = |world: &Communicator, name: &OnceLock<String>| {
            refused(world.accept(0, None), ErrorClass::Port, "no such port");
            let port = world.open_port()?;
            (world.rank() == 1).then(|| name.set(port.name().into()));
            for _ in 0..3 {
                let clients = world.accept(1, Some(&port))?;
                exercise(&clients.merge(false)?).and_then(|()| clients.disconnect())?;
            }
            Ok(())
        };
        let client = |world: &Communicator, name: &OnceLock<String>| {
            let (address, _) = name.wait().strip_prefix("amlink://").unwrap().split_once('/').unwrap();
            let mut strangers = [(); 2].map(|()| std::net::TcpStream::connect(address).unwrap());
            strangers[0].write_all(&[7; 100]).unwrap();
            let wrong = format!("amlink://{address}/{}", "0".repeat(64));
            refused(world.connect(2, &wrong), ErrorClass::Port, "another secret");
            refused(world.connect(0, address), ErrorClass::Port, "a port's name is");
            for _ in 0..3 {
                let servers = world.connect(2, &format!("{}\r\n", name.wait()))?;
                assert_eq!(servers.remote_group().unwrap().size(), 2);
                exercise(&servers.merge(true)?).and_then(|()| servers.disconnect())?;
            }
            Ok(())
        };
        side_by_side(mode, &server, &client).into_iter().for_each(|outcome| drop(outcome.unwrap()));
    }
}

#[test]
fn a_failure_reaches_a_job_that_is_connected_and_no_other() {
    for (mode, disconnects) in MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let (gone, news) = channel::<()>();
        let (gone, news) = (std::sync::Mutex::new(Some(gone)), std::sync::Mutex::new(news));
        let server = |world: &Communicator, name: &OnceLock<String>| {
            let clients = serve(world, name)?;
            if !disconnects {
                return clients.process_at_rank(0).receive::<u8>().map(drop);
            }
            clients.disconnect()?;
            news.lock().unwrap().recv().unwrap_err();
            // Once no link is left, this is seen for what it is.
            world.any_process().receive::<u8>().map(drop)
        };
        let client = |world: &Communicator, name: &OnceLock<String>| {
            let servers = world.connect(0, name.wait())?;
            disconnects.then(|| servers.disconnect()).transpose()?;
            world.barrier()?;
            gone.lock().unwrap().take();
            Err(ErrorClass::Other.because("out of cheese"))
        };
        let [served, _] = side_by_side(mode, &server, &client);
        match disconnects {
            true => refused(served, ErrorClass::Other, "found a deadlock"),
            false => refused(served, ErrorClass::ProcAborted, "out of cheese"),
        }
    }
}

#[test]
fn a_job_ends_without_waiting_for_the_other_but_its_messages_arrive() {
    let (name, ended) = (&OnceLock::<String>::new(), &Barrier::new(2));
    let job = || Job::threads(1).offload(Offload::Off).timeout(WATCHDOG);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let sent = run_job(&job(), |world| {
                let server = world.connect(0, name.wait())?;
                world.attach_buffer(1 << 20)?;
                let server = server.process_at_rank(0);
                server.with_mode(amlink_mpi::SendMode::Buffered).send(&vec![1u8; 500_000])?;
                (0..100u32).try_for_each(|number| server.with_tag(1).send(&number))
            });
            ended.wait();
            sent.unwrap();
        });
        let received = run_job(&job(), |world| {
            let port = world.open_port()?;
            name.set(port.name().into()).unwrap();
            let client = world.accept(0, Some(&port))?;
            drop(port);
            refused(world.connect(0, name.wait()), ErrorClass::Port, "closed");
            let long = client.process_at_rank(0).with_tag(0).receive_vec::<u8>();
            ended.wait();
            client.process_at_rank(0).send(&0u8)?;
            for number in 0..100 {
                assert_eq!(client.process_at_rank(0).with_tag(1).receive::<u32>()?.0, number);
            }
            long.map(|(long, _)| long)
        });
        assert_eq!(received.unwrap(), [vec![1; 500_000]]);
    });
}

#[test]
fn a_send_to_a_job_that_has_finished_can_be_cancelled() {
    let server = |world: &Communicator, name: &OnceLock<String>| {
        let clients = serve(world, name)?;
        let client = clients.process_at_rank(2).with_mode(amlink_mpi::SendMode::Synchronous);
        world.scope(|scope| {
            for _ in 0..1000 {
                let mut request = client.immediate_send(scope, &0u8)?;
                request.cancel()?;
                assert!(request.wait()?.is_cancelled());
            }
            Ok(())
        })
    };
    let client = |world: &Communicator, name: &OnceLock<String>| world.connect(0, name.wait()).map(drop);
    side_by_side(Offload::Auto, &server, &client).into_iter().for_each(|outcome| drop(outcome.unwrap()));
}

#[test]
fn a_spawned_process_takes_no_thread_and_leaves_nothing_behind_once_it_is_disconnected() {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    suite(2).processes().mpi(|world| {
        if let Some(parent) = world.take_parent() {
            let other = parent.duplicate()?;
            parent.disconnect()?;
            (0..2000).try_for_each(|x: u32| other.process_at_rank(x as usize % 2).send(&(x / 2)))?;
            return other.disconnect();
        }
        let (threads, mut after) = (count("/proc/self/task"), Vec::new());
        for _ in 0..4 {
            let children = world.spawn(0, &[copies(2)])?;
            // The connection stays while another communicator has the same processes.
            let other = children.duplicate()?;
            children.disconnect()?;
            for x in 0..2000 {
                assert_eq!(other.process_at_rank(x % 2).receive::<u32>()?.0, x as u32 / 2);
            }
            assert_eq!(count("/proc/self/task"), threads);
            other.disconnect()?;
            after.push(count("/proc/self/fd"));
        }
        assert_eq!(after, [after[0]; 4]);
        assert!(!amlink_mpi::am::internal::worker(world.job_rank()).shared.job.endpoint.has_remote_peers());
        Ok(())
    });
}
