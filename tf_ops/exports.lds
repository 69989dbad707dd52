/* Ops and kernels register themselves, so only the C functions are exported. */
{
  global: TfWhere*;
  local: *;
};
