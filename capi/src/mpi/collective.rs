//! The collectives. An argument that the standard ignores at this rank is not looked at.

mod plain;

use amlink_collective::{Collective, Root};
use amlink_engine::buffer::Scope;
use amlink_mpi::internal::{
    Call, Data, RawRequest, {self as mpi},
};

use plain::{Items, Varying};

use crate::mpi::communicator::CommObject;
use crate::mpi::operation::Applied;
use crate::mpi::prelude::*;

/// A buffer, unless it is in place or ignored, with the bytes of each block if they vary.
type Part = (Option<Data<'static>>, Vec<usize>);

/// What a rank is to a collective.
struct Role {
    handle: Comm,
    comm: Rc<CommObject>,
    root: Root,
    is_root: bool,
    /// It has a block of its own.
    is_member: bool,
    request: Option<Out<Request>>,
    is_persistent: bool,
}

impl Role {
    #[inline(always)]
    fn new(handle: Comm, request: Option<Out<Request>>) -> Result<Self> {
        Ok(Self {
            handle,
            comm: handle.get()?,
            root: Root::Rank(0),
            is_root: true,
            is_member: true,
            request,
            is_persistent: false,
        })
    }

    fn persistent(handle: Comm, request: New<Request>) -> Result<Self> {
        Ok(Self { is_persistent: true, ..Self::new(handle, Some(request.checked()?))? })
    }

    #[inline(always)]
    fn at(self, root: Int) -> Self {
        let (root, is_root) = match root {
            ROOT => (Root::Here, true),
            PROC_NULL => (Root::Beside, false),
            _ => (
                Root::Rank(root as usize),
                self.comm.remote_group().is_none() && root as usize == self.comm.rank(),
            ),
        };
        Self { root, is_root, is_member: matches!(root, Root::Rank(_)), ..self }
    }

    /// This rank's own block, which only a root may have in place.
    #[inline(always)]
    fn own(&self, buffer: impl Buffer, count: impl Number, datatype: Datatype) -> Result<Part> {
        let is_absent = !self.is_member || (self.is_root && buffer.is_in_place());
        Ok(((!is_absent).then(|| buffer.data(count, datatype)).transpose()?, Vec::new()))
    }

    /// The root's `blocks` blocks, or everyone's if there is no root.
    #[inline(always)]
    fn even(
        &self,
        blocks: usize,
        buffer: impl Buffer,
        count: impl Number,
        datatype: Datatype,
    ) -> Result<Part> {
        let data = || buffer.shaped(datatype.shape(count.count()?.saturating_mul(blocks))?);
        Ok((self.is_root.then(data).transpose()?, Vec::new()))
    }

    fn all(&self, buffer: impl Buffer, count: impl Number, datatype: Datatype) -> Result<Part> {
        self.even(self.comm.peers(), buffer, count, datatype)
    }

    fn varying(
        &self,
        buffer: impl Buffer,
        counts: In<impl Number>,
        starts: In<impl Number>,
        datatype: Datatype,
    ) -> Result<Part> {
        self.laid_out(buffer, counts, starts, |_| Ok((datatype, datatype.get()?.datatype.extent())))
    }

    fn typed(
        &self,
        buffer: impl Buffer,
        counts: In<impl Number>,
        starts: In<impl Number>,
        types: In<Datatype>,
    ) -> Result<Part> {
        self.laid_out(buffer, counts, starts, |peer| Ok((types.slice(peer + 1)?[peer], 1)))
    }

    /// `type_of` gives a block's datatype, and the bytes in a unit of its displacement.
    fn laid_out(
        &self,
        buffer: impl Buffer,
        counts: In<impl Number>,
        starts: In<impl Number>,
        type_of: impl Fn(usize) -> Result<(Datatype, isize)>,
    ) -> Result<Part> {
        if !self.is_root {
            return Ok((None, Vec::new()));
        }
        let (counts, starts) = (counts.counts(self.comm.peers())?, starts.slice(self.comm.peers())?);
        let block = |(peer, count): (usize, usize)| {
            let (datatype, unit) = if count == 0 { (DATATYPE_NULL, 0) } else { type_of(peer)? };
            Ok((starts[peer].wide() * unit as i128, datatype.shape(count)?))
        };
        let (shape, bytes) =
            mpi::blocks(counts.into_iter().enumerate().map(block).collect::<Result<Vec<_>>>()?)?;
        Ok((Some(buffer.shaped(shape)?), bytes))
    }

    fn go(
        &self,
        kind: Collective,
        (send, sends): Part,
        (receive, receives): Part,
        applied: Option<Applied>,
    ) -> Result<()> {
        let operation = applied.as_ref().map(|applied| &applied.operation);
        let call = Call { kind, root: self.root, send, receive, sends, receives, operation };
        match self.request {
            None => Ok(call.run(&self.comm)?),
            Some(request) if self.is_persistent => {
                let (call, buffers) = call.persist(&self.comm)?;
                let kept = buffers.map(|data| data.map(Kept::new));
                let raw = RawRequest::restartable(self.comm.job_rank(), move |rank| {
                    call.start(
                        rank,
                        [kept[0].as_ref().map(Kept::lend), kept[1].as_ref().map(Kept::lend)],
                        &Scope::forever(),
                    )
                });
                request.put(Request::of_collective(raw, self.handle, applied))
            }
            Some(request) => {
                let raw = call.start(&self.comm, &Scope::forever())?;
                request.put(Request::of_collective(raw, self.handle, applied))
            }
        }
    }

    #[inline(never)]
    fn reduce(
        &self,
        kind: Collective,
        sendbuf: Source,
        recvbuf: Target,
        count: impl Number,
        datatype: Datatype,
        op: Op,
    ) -> Result<()> {
        let operation = (self.is_root || self.is_member).then(|| op.on(datatype)).transpose()?;
        // The first rank of an exclusive scan has no result, so it may have no buffer.
        let receive = match kind == Collective::Exscan && self.comm.rank() == 0 && !sendbuf.is_in_place() {
            true => (Some(sendbuf.data(count, datatype)?.copied()?), Vec::new()),
            false => self.even(1, recvbuf, count, datatype)?,
        };
        self.go(kind, self.own(sendbuf, count, datatype)?, receive, operation)
    }

    fn reduce_scatter(
        &self,
        sendbuf: Source,
        recvbuf: Target,
        counts: &[usize],
        datatype: Datatype,
        op: Op,
    ) -> Result<()> {
        let (total, size) =
            (counts.iter().copied().fold(0, usize::saturating_add), datatype.get()?.datatype.size());
        let send = (!sendbuf.is_in_place()).then(|| sendbuf.shaped(datatype.shape(total)?)).transpose()?;
        let receive = recvbuf.shaped(datatype.shape(if send.is_some() {
            counts[self.comm.rank()]
        } else {
            total
        })?)?;
        let bytes = counts.iter().map(|count| count * size).collect();
        self.go(Collective::ReduceScatter, (send, Vec::new()), (Some(receive), bytes), Some(op.on(datatype)?))
    }
}

fn unless_in_place(buffer: Source, part: impl FnOnce() -> Result<Part>) -> Result<Part> {
    if buffer.is_in_place() { Ok(Part::default()) } else { part() }
}

#[inline(always)]
fn barrier(comm: Comm, request: Option<Out<Request>>) -> Result<()> {
    plain::barrier((comm, request)).unwrap_or_else(|| {
        Role::new(comm, request)?.go(Collective::Barrier, Part::default(), Part::default(), None)
    })
}

functions! {
    fn Barrier(comm: Comm) on comm {
        barrier(comm, None)
    }
    fn Ibarrier(comm: Comm, request: New<Request>) on comm {
        barrier(comm, Some(request.checked()?))
    }
    fn Barrier_init(comm: Comm, _info: Info, request: New<Request>) on comm {
        Role::persistent(comm, request)?.go(Collective::Barrier, Part::default(), Part::default(), None)
    }
}

/// Defines each collective in its blocking, its immediate and its persistent form. Its body has the rank's role under the name given.
/// The first two forms begin by trying a function of [`plain`], if they are given one.
macro_rules! forms {
    ($role:ident $(
        fn $blocking:ident $immediate:ident $persistent:ident($($argument:ident: $type:ty),* $(,)?)
        $(try $plain:ident($($given:expr),*))? $body:block
    )*) => {
        counted! {$(
            fn $blocking($($argument: $type,)* comm: Comm) on comm {
                forms!(@ $role comm None, ($($argument: $type),*) $($plain($($given),*))? $body)
            }
            fn $immediate($($argument: $type,)* comm: Comm, request: New<Request>) on comm {
                forms!(@ $role comm Some(request.checked()?), ($($argument: $type),*) $($plain($($given),*))? $body)
            }
            fn $persistent($($argument: $type,)* comm: Comm, _info: Info, request: New<Request>) on comm {
                let $role = Role::persistent(comm, request)?;
                $body
            }
        )*}
    };
    (@ $role:ident $comm:ident $request:expr, ($($argument:ident: $type:ty),*) $($plain:ident($($given:expr),*))? $body:block) => {{
        #[inline(never)]
        fn generally($role: Role, $($argument: $type),*) -> Result<()> $body
        let request = $request;
        $(if let Some(outcome) = plain::$plain(($comm, request), $($given),*) {
            return outcome;
        })?
        generally(Role::new($comm, request)?, $($argument),*)
    }};
}

forms! {
    role
    fn Bcast Ibcast Bcast_init(buffer: Target, count: Count, datatype: Datatype, root: Int)
    try even(Collective::Bcast, root, Items::of(buffer, count, datatype), Items::of(buffer, count, datatype), None) {
        let data = (root != PROC_NULL).then(|| buffer.data(count, datatype)).transpose()?;
        role.at(root).go(Collective::Bcast, Part::default(), (data, Vec::new()), None)
    }
    fn Gather Igather Gather_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype, root: Int,
    )
    try even(Collective::Gather, root, Items::of(sendbuf, sendcount, sendtype), Items::of(recvbuf, recvcount, recvtype), None) {
        let role = role.at(root);
        role.go(Collective::Gather, role.own(sendbuf, sendcount, sendtype)?, role.all(recvbuf, recvcount, recvtype)?, None)
    }
    fn Gatherv Igatherv Gatherv_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype,
        recvbuf: Target, recvcounts: In<Count>, displs: In<Displacement>, recvtype: Datatype, root: Int,
    )
    try uneven(Collective::Gatherv, root, Items::of(sendbuf, sendcount, sendtype), Varying(recvbuf, recvcounts, displs, recvtype)) {
        let role = role.at(root);
        let all = role.varying(recvbuf, recvcounts, displs, recvtype)?;
        role.go(Collective::Gatherv, role.own(sendbuf, sendcount, sendtype)?, all, None)
    }
    fn Scatter Iscatter Scatter_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype, root: Int,
    )
    try even(Collective::Scatter, root, Items::of(sendbuf, sendcount, sendtype), Items::of(recvbuf, recvcount, recvtype), None) {
        let role = role.at(root);
        role.go(Collective::Scatter, role.all(sendbuf, sendcount, sendtype)?, role.own(recvbuf, recvcount, recvtype)?, None)
    }
    fn Scatterv Iscatterv Scatterv_init(
        sendbuf: Source, sendcounts: In<Count>, displs: In<Displacement>, sendtype: Datatype,
        recvbuf: Target, recvcount: Count, recvtype: Datatype, root: Int,
    )
    try uneven(Collective::Scatterv, root, Varying(sendbuf, sendcounts, displs, sendtype), Items::of(recvbuf, recvcount, recvtype)) {
        let role = role.at(root);
        let all = role.varying(sendbuf, sendcounts, displs, sendtype)?;
        role.go(Collective::Scatterv, all, role.own(recvbuf, recvcount, recvtype)?, None)
    }
    fn Allgather Iallgather Allgather_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype,
    )
    try even(Collective::Allgather, 0, Items::of(sendbuf, sendcount, sendtype), Items::of(recvbuf, recvcount, recvtype), None) {
        role.go(Collective::Allgather, role.own(sendbuf, sendcount, sendtype)?, role.all(recvbuf, recvcount, recvtype)?, None)
    }
    fn Allgatherv Iallgatherv Allgatherv_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype,
        recvbuf: Target, recvcounts: In<Count>, displs: In<Displacement>, recvtype: Datatype,
    )
    try uneven(Collective::Allgatherv, 0, Items::of(sendbuf, sendcount, sendtype), Varying(recvbuf, recvcounts, displs, recvtype)) {
        let all = role.varying(recvbuf, recvcounts, displs, recvtype)?;
        role.go(Collective::Allgatherv, role.own(sendbuf, sendcount, sendtype)?, all, None)
    }
    fn Alltoall Ialltoall Alltoall_init(
        sendbuf: Source, sendcount: Count, sendtype: Datatype, recvbuf: Target, recvcount: Count, recvtype: Datatype,
    )
    try even(Collective::Alltoall, 0, Items::of(sendbuf, sendcount, sendtype), Items::of(recvbuf, recvcount, recvtype), None) {
        let send = unless_in_place(sendbuf, || role.all(sendbuf, sendcount, sendtype))?;
        role.go(Collective::Alltoall, send, role.all(recvbuf, recvcount, recvtype)?, None)
    }
    fn Alltoallv Ialltoallv Alltoallv_init(
        sendbuf: Source, sendcounts: In<Count>, sdispls: In<Displacement>, sendtype: Datatype,
        recvbuf: Target, recvcounts: In<Count>, rdispls: In<Displacement>, recvtype: Datatype,
    )
    try uneven(Collective::Alltoallv, 0, Varying(sendbuf, sendcounts, sdispls, sendtype), Varying(recvbuf, recvcounts, rdispls, recvtype)) {
        let send = unless_in_place(sendbuf, || role.varying(sendbuf, sendcounts, sdispls, sendtype))?;
        role.go(Collective::Alltoallv, send, role.varying(recvbuf, recvcounts, rdispls, recvtype)?, None)
    }
    fn Alltoallw Ialltoallw Alltoallw_init(
        sendbuf: Source, sendcounts: In<Count>, sdispls: In<Displacement>, sendtypes: In<Datatype>,
        recvbuf: Target, recvcounts: In<Count>, rdispls: In<Displacement>, recvtypes: In<Datatype>,
    ) {
        let send = unless_in_place(sendbuf, || role.typed(sendbuf, sendcounts, sdispls, sendtypes))?;
        role.go(Collective::Alltoallv, send, role.typed(recvbuf, recvcounts, rdispls, recvtypes)?, None)
    }
    fn Reduce Ireduce Reduce_init(sendbuf: Source, recvbuf: Target, count: Count, datatype: Datatype, op: Op, root: Int)
    try even(Collective::Reduce, root, Items::of(sendbuf, count, datatype), Items::of(recvbuf, count, datatype), Some(op)) {
        role.at(root).reduce(Collective::Reduce, sendbuf, recvbuf, count, datatype, op)
    }
    fn Allreduce Iallreduce Allreduce_init(sendbuf: Source, recvbuf: Target, count: Count, datatype: Datatype, op: Op)
    try even(Collective::Allreduce, 0, Items::of(sendbuf, count, datatype), Items::of(recvbuf, count, datatype), Some(op)) {
        role.reduce(Collective::Allreduce, sendbuf, recvbuf, count, datatype, op)
    }
    fn Scan Iscan Scan_init(sendbuf: Source, recvbuf: Target, count: Count, datatype: Datatype, op: Op)
    try even(Collective::Scan, 0, Items::of(sendbuf, count, datatype), Items::of(recvbuf, count, datatype), Some(op)) {
        role.reduce(Collective::Scan, sendbuf, recvbuf, count, datatype, op)
    }
    fn Exscan Iexscan Exscan_init(sendbuf: Source, recvbuf: Target, count: Count, datatype: Datatype, op: Op) {
        role.reduce(Collective::Exscan, sendbuf, recvbuf, count, datatype, op)
    }
    fn Reduce_scatter Ireduce_scatter Reduce_scatter_init(sendbuf: Source, recvbuf: Target, recvcounts: In<Count>, datatype: Datatype, op: Op)
    try reduce_scatter(sendbuf, recvbuf, recvcounts, datatype, op) {
        role.reduce_scatter(sendbuf, recvbuf, &recvcounts.counts(role.comm.size())?, datatype, op)
    }
    fn Reduce_scatter_block Ireduce_scatter_block Reduce_scatter_block_init(sendbuf: Source, recvbuf: Target, recvcount: Count, datatype: Datatype, op: Op)
    try even(Collective::ReduceScatter, 0, Items::of(sendbuf, recvcount, datatype), Items::of(recvbuf, recvcount, datatype), Some(op)) {
        role.reduce_scatter(sendbuf, recvbuf, &vec![recvcount.count()?; role.comm.size()], datatype, op)
    }
}
