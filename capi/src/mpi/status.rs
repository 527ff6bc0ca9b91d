//! The public fields of a status, through functions.

use crate::mpi::prelude::*;

const SOURCE: usize = 0;
const TAG: usize = 1;
const ERROR: usize = 2;

functions! {
    fn Status_get_source(status: In<Status>, source: Out<Int>) { source.put(status.field(SOURCE).read()?) }
    fn Status_get_tag(status: In<Status>, tag: Out<Int>) { tag.put(status.field(TAG).read()?) }
    fn Status_get_error(status: In<Status>, error: Out<Int>) { error.put(status.field(ERROR).read()?) }
    fn Status_set_source(status: Out<Status>, source: Int) { status.field(SOURCE).put(source) }
    fn Status_set_tag(status: Out<Status>, tag: Int) { status.field(TAG).put(tag) }
    fn Status_set_error(status: Out<Status>, error: Int) { status.field(ERROR).put(error) }
}
