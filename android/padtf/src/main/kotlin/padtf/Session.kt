package padtf

/**
 * Starts a head-turn liveness session, which expires [timeoutSeconds] after its first frame.
 *
 * It is an extension, so that Padtf.kt still compiles as a single file.
 */
fun Padtf.startSession(timeoutSeconds: Double = SessionMachine.DEFAULT_TIMEOUT_SECONDS): Session {
    val match = Regex(""""thresholds":\s*\{[^\}]*"frame":\s*([\d.eE+-]+)""").find(metadata)
    val frameThreshold = checkNotNull(match) { "the model's metadata has no thresholds.frame" }.groupValues[1].toFloat()
    return Session(this, SessionMachine(Challenge.generate(), frameThreshold, videoThreshold, timeoutSeconds))
}

/** A head-turn liveness session, created by [startSession]. Use it and its model from one thread at a time. */
class Session internal constructor(private val model: Padtf, private val machine: SessionMachine) {
    private var bestFrame: CameraFrame? = null

    val state get() = machine.state

    /** The passive scores of the sampled frontal frames. */
    val scores get() = machine.scores.toList()

    /** A copy of the frontal frame with the highest passive score if the session has passed, and otherwise null. */
    val referenceImage get() = bestFrame.takeIf { state.status == Status.PASSED }

    /** Processes one frame. [timestamp] is in seconds on any monotonic clock. A final state never changes. */
    fun update(frame: CameraFrame, timestamp: Double): SessionState {
        if (state.status != Status.RUNNING) return state
        val detection = runModel(frame, isDetectionOnly = true)
        machine.update(frame.createObservation(detection, timestamp)) { scoreFrame(frame, detection) }
        if (state.status == Status.FAILED || state.status == Status.EXPIRED) bestFrame = null
        return state
    }

    /** Ends a running session as expired, and releases its frame. Call it when the camera pauses. */
    fun expire(): SessionState {
        if (machine.expire().status != Status.PASSED) bestFrame = null
        return state
    }

    private fun runModel(frame: CameraFrame, isDetectionOnly: Boolean) =
        model.runModel(frame.rgba, frame.width, frame.height, frame.rowStride, frame.rotationDegrees, isDetectionOnly)

    private fun scoreFrame(frame: CameraFrame, detection: Padtf.Result): Float {
        // An export from 0.4.0 or earlier has already run its network for `detection`.
        val score = detection.score?.takeIf { it > 0 } ?: runModel(frame, isDetectionOnly = false).score ?: 0f
        if (score > (machine.scores.maxOrNull() ?: 0f)) bestFrame = frame.copy()
        return score
    }
}
