/* A collective write of pieces that the ranks have in turn. Rank 0 prints one JSON object.
 *
 *   mpi_file PATH MIB PIECE_BYTES
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Datatype piece, tile;
  MPI_File file;
  MPI_Init(&argc, &argv);
  if (argc != 4) MPI_Abort(MPI_COMM_WORLD, 2);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  long bytes = atol(argv[2]) << 20;
  int len = atoi(argv[3]), pieces = (int)(bytes / ranks / len);
  char *data = memset(malloc(bytes / ranks), rank + 1, bytes / ranks);
  MPI_Type_contiguous(len, MPI_BYTE, &piece);
  MPI_Type_create_resized(piece, 0, (MPI_Aint)len * ranks, &tile);
  MPI_Type_commit(&tile);
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(MPI_COMM_WORLD, argv[1], MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
  MPI_File_set_view(file, (MPI_Offset)len * rank, MPI_BYTE, tile, "native", MPI_INFO_NULL);
  MPI_Barrier(MPI_COMM_WORLD);
  double start = MPI_Wtime();
  MPI_File_write_all(file, data, pieces * len, MPI_BYTE, MPI_STATUS_IGNORE);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) printf("{\"bytes_per_s\":%.6g}\n", bytes / (MPI_Wtime() - start));
  MPI_File_close(&file);
  return MPI_Finalize();
}
