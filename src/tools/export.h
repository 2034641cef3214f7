/* `fusile export`: a model as source code, for the shapes of some inputs. */
#pragma once

#include "base/folder.h"

/* Writes the files to `path`, and lists them in `folder`. `prefix` may be NULL. Under a guard. */
fus_status fus_export_model(fus_context *context, const fus_tensor *inputs, const char *prefix,
                            const char *path, fus_folder *folder, fus_error *error);
