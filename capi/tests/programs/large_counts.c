/* Every large-count function. */
#include "common.h"

#define F(name) MPI_##name##_c
typedef MPI_Count Count, Address;
typedef MPI_Aint Displacement;
#include "counted.h"
