// User-facing messages for verdicts, reasons and camera errors, as [title, advice].

const RESULT_MESSAGES = {
  bona_fide: ["Live face", "The model takes this for a real person in front of the camera."],
  attack: ["Attack", "A photo or a screen, the model thinks. This stands until you start again."],
  no_face: ["No face", "Face the camera, with your head upright."],
  multiple_faces: ["One face at a time", "There is more than one face in the picture."],
  too_small: ["Move closer", "The face is too small to judge."],
  too_close: ["Move back", "The model needs to see what is around the face."],
  too_dark: ["More light", "The face is too dark. Turn towards a lamp or a window."],
  dark_frame: ["More light", "The picture is too dark to find a face. Turn on a light, or uncover the camera."],
  too_blurred: ["Hold still", "The picture is blurred. Hold still, or clean the lens."],
  cut_off: ["Centre your face", "Part of the face is outside the picture."],
  no_match: ["Face both cameras", "The two cameras' pictures of the face do not match."],
  too_few_frames: ["Checking…", "Stay in view. The verdict rests on several frames."],
};
const FILE_RESULT_MESSAGES = {
  attack: ["Attack", "The model takes this for a photo or a screen."],
  no_face: ["No face", "None was found. A face must be roughly upright, and not tiny."],
  dark_frame: ["Too dark", "There is too little light to find a face."],
  too_few_frames: ["Too short", "Too few of the video's frames show a usable face."],
  frozen: ["A frozen picture", "The video repeats or holds one frame. Send an unedited recording from a camera."],
  discontinuous: ["Not one recording", "The video has a cut. Send one continuous recording, with the camera held steady."],
};
const ATTEMPT_MESSAGES = {
  passed: "Passed: a solid, live face followed the instructions.",
  expired: "Cancelled, or out of time.",
  running: "In progress.",
  moved_early: "The head moved before it was asked to.",
  moved_late: "The head moved too late, or not far enough.",
  wrong_direction: "The head turned the wrong way.",
  face_lost: "The face left the picture, or frames stopped arriving.",
  multiple_faces: "There was more than one face.",
  face_changed: "The picture cut to another face.",
  flat_face: "The face turned like a flat picture.",
  attack: "The model takes this for a photo or a screen.",
};
const CAMERA_ERROR_MESSAGES = {
  NotAllowedError: ["The camera is blocked", "Allow the camera for this page, with the icon beside its address. If that does not help, allow the browser in your system's privacy settings."],
  NotFoundError: ["No camera was found", "Plug one in and try again, or drop a photo or a video on this page."],
  NotReadableError: ["The camera is busy", "Close the other program that is using it, and try again."],
  Ended: ["The camera has stopped", "Check that it is plugged in and allowed, and try again."],
  Insecure: ["The camera needs localhost or HTTPS", "Browsers give a camera only to such pages. Open this one in that way, or drop a photo or a video on it."],
};

export function getResultMessage(result, isFile = false) {
  const key = result.verdict === "no_face" && result.is_dark ? "dark_frame" : result.reason ?? result.verdict;
  return (isFile && FILE_RESULT_MESSAGES[key]) || RESULT_MESSAGES[key] || ["Cannot judge", "Try again, facing the camera in good light."];
}

export const getAttemptMessage = ({ status, reason }) => ATTEMPT_MESSAGES[reason ?? status] ?? "Failed.";

export const getStatus = (result) => ({ bona_fide: "bona-fide", attack: "attack" })[result.verdict] ?? "undecided";

export const getCameraErrorMessage = (name) => CAMERA_ERROR_MESSAGES[name] ?? ["The camera did not start", "Try again, or drop a photo or a video on this page."];
