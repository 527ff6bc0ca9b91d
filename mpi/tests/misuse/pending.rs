use amlink_mpi::{Communicator, Request, Result};

fn read(world: &Communicator, mut buffer: [u8; 4]) -> Result<u8> {
    world.scope(|scope| {
        let _request = world.any_process().immediate_receive_into(scope, &mut buffer)?;
        Ok(buffer[0])
    })
}

fn free(world: &Communicator) -> Result<()> {
    world.scope(|scope| {
        let buffer = vec![0u8; 4];
        world.this_process().immediate_send(scope, &buffer).map(std::mem::forget)
    })
}

fn escape<'a>(world: &'a Communicator, buffer: &'a u8) -> Result<Request<'a>> {
    world.scope(|scope| world.this_process().immediate_send(scope, buffer))
}

fn main() {}
