/* Every function that has a large-count form, in its ordinary form. */
#include "common.h"

#define F(name) MPI_##name
typedef int Count, Displacement;
typedef MPI_Aint Address;
#include "counted.h"
