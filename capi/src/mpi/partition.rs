//! Orthogonal processor groups, as extensions.

use crate::lock::outside;
use crate::mpi::error::Blamed;
use crate::mpi::prelude::*;
use crate::mpi::topology::lengths;

const ALL_GROUPS: Int = -1;

/// The communicator of this rank's group, its number, and the number of groups.
pub struct Groups(Comm, usize, usize);
handle!(Partition(Groups), 5, Partition(0), Arg, "partition");

impl Partition {
    fn blamed(self) -> Option<Blamed> {
        self.find()?.0.blamed()
    }
}

functions! {
    FUNCTIONS "MPIX_" ""
    fn Partition_create(grid: Comm, extents: In<Int>, partition: New<Partition>) on grid {
        let (grid, out) = (grid.get()?, partition.checked()?);
        let made = grid.partition(&lengths(grid.cartesian()?.dims().len() as Int, extents)?)?;
        let (index, groups) = (made.index(), made.groups());
        out.put(Partition::make(Groups(grid.beget(made.into_communicator()), index, groups)))
    }
    fn Partition_get(partition: Partition, comm: Out<Comm>, group: Out<Int>, groups: Out<Int>) on partition {
        let Groups(own, index, count) = *partition.get()?;
        comm.put(own)?;
        group.put_number(index)?;
        groups.put_number(count)
    }
    fn Partition_run(partition: Partition, count: Int, groups: In<Int>, phase: Phase, argument: Target) on partition {
        let Groups(comm, index, all) = *partition.get()?;
        let phase = phase.0.ok_or_else(|| ErrorClass::Arg.because("the function is null"))?;
        let chosen = || Ok::<Vec<usize>, Failure>(groups.slice(count.count()?)?.iter().map(|&group| group as usize).collect());
        if count != ALL_GROUPS && !amlink_mpi::internal::is_chosen(index, all, &chosen()?)? {
            return Ok(());
        }
        // SAFETY: the program gave it to be called so.
        Failure::of_callback(outside(|| unsafe { phase(comm, argument.pointer().cast()) }), "the phase")
    }
    fn Partition_free(partition: Out<Partition>) {
        partition.read()?.get()?.0.free()?;
        partition.read()?.release();
        partition.put(Partition::NULL)
    }
    fn Comm_two_phase(grid: Comm, newcomm: New<Comm>) on grid {
        grid.derive(newcomm, |grid| Ok(grid.two_phase()?))
    }
}
